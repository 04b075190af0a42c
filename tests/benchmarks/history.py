"""Measures the cost of writing the history, and the latency of forensics and pages that read it.

The runs span 30 days. One agent has half of them, and 999 share the rest. A quarter take one of 30,000 rare paths. A
faulty vendor fingerprint arrives in the last hour.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate, count
from threading import Event
from zlib import crc32

import numpy as np
import polars as pl

from driftprint.config.history import HistorySettings
from driftprint.model.run import SECOND
from driftprint.model.urls import API_PREFIX
from driftprint.storage.history.object_store import open_object_store
from driftprint.storage.history.path_keys import PATH_KEY_COLUMNS
from driftprint.storage.history.schema import SCHEMA, TIMESTAMP_TYPE
from driftprint.storage.history.segments import MAX_SEGMENT_ROWS, HistorySegment, write_segment
from driftprint.storage.history.writer import HistoryWriter
from tests.analysis.forensics.scenarios import FAULTY_FINGERPRINT, FAULTY_PATHS, HistoryBuilder
from tests.benchmarks.measurement import format_command_time, get_cpu_seconds, temporary_directory, time_request
from tests.support.history import build_history_frame
from tests.support.programs import wait_until
from tests.support.service import ServiceProcess
from tests.support.traffic import batch_requests, encode_run_spans

LONG_TAIL_PATH_COUNT = 30_000
MONTH = 30 * 86_400 * SECOND
BUSY_AGENT_PATH = "/agents/default/busy"
QUERIES = (
    ["busy"],
    ["busy", "--since", "2h"],
    ["busy", "--segment", "tenant-1"],
    ["agent-7"],
    [],
    ["--vendor", FAULTY_FINGERPRINT],
)


def _measure_writes(runs_per_flush, flush_count):
    builder = HistoryBuilder(0)
    for _ in range(runs_per_flush):
        builder.add_run(["fp_1", "fp_2"])
    with temporary_directory() as directory:
        writer = HistoryWriter(directory, HistorySettings())
        start = time.process_time()
        for flush in range(1, flush_count + 1):
            writer.add(builder.verdicts)
            writer.flush()
            if flush % 20 == 0:
                writer.run_maintenance()
        cost = (time.process_time() - start) / runs_per_flush / flush_count
    return f"writing and compacting, {runs_per_flush:,} runs a flush", f"{cost * 1e6:.1f} µs a run"


@cache
def build_template_rows(day):
    """Return 1,000 normal runs, followed by 1,000 with the faulty fingerprint."""
    builder = HistoryBuilder(day)
    for _ in range(1000):
        builder.add_run([f"fp_{day // 3}", f"fp_{day // 3 + 1}"])
    for _ in range(1000):
        builder.add_run(FAULTY_FINGERPRINT, FAULTY_PATHS)
    return build_history_frame(builder.verdicts)


def build_long_tail_rows():
    """Return the path columns of `LONG_TAIL_PATH_COUNT` random paths, whose tools follow Zipf's law."""
    builder, tools = HistoryBuilder(0), [f"tool_{number}" for number in range(400)]
    weights = list(accumulate(1 / rank for rank in range(1, len(tools) + 1)))
    for _ in range(LONG_TAIL_PATH_COUNT):
        script = " ".join(builder.rng.choices(tools, cum_weights=weights, k=builder.rng.randint(2, 12)))
        builder.add_run("fp", {script: 1})
    return build_history_frame(builder.verdicts).select("tools", "path", *PATH_KEY_COLUMNS)


def generate_history(store, runs, now):
    rng, long_tail = np.random.default_rng(0), build_long_tail_rows()
    for first in range(0, runs, MAX_SEGMENT_ROWS):
        numbers = np.arange(first, min(first + MAX_SEGMENT_ROWS, runs))
        starts = now - MONTH + numbers * (MONTH // runs)
        is_faulty = (starts > now - 3600 * SECOND) & (rng.random(len(numbers)) < 0.5)
        rows = build_template_rows(30 * first // runs)[rng.integers(1000, size=len(numbers)) + 1000 * is_faulty]
        tail_indexes = np.flatnonzero(rng.random(len(rows)) < 0.25)
        tail_rows = long_tail[rng.integers(len(long_tail), size=len(tail_indexes))]
        rows = (
            rows.with_row_index()
            .update(tail_rows.with_columns(index=pl.Series(tail_indexes, dtype=pl.UInt32)), "index")
            .drop("index")
        )
        conversation = (
            pl.lit(pl.Series(numbers)) // 400 * 100 + pl.Series(rng.integers(100, size=len(numbers)))
        ).hash()
        unique = [pl.lit(pl.Series(numbers)).hash(seed).cast(pl.String).str.zfill(20) for seed in range(3)]
        rows = rows.with_columns(
            agent=pl.when(conversation // 1000 % 2 == 0)
            .then(pl.lit("busy"))
            .otherwise(pl.format("agent-{}", conversation % 999)),
            conversation_id=conversation.cast(pl.String),
            trace_id=(unique[0] + unique[1]).str.tail(32),
            span_id=unique[2].str.tail(16),
            start=pl.Series(starts).cast(TIMESTAMP_TYPE),
            end=pl.Series(starts + SECOND // 10).cast(TIMESTAMP_TYPE),
            segment=pl.format("tenant-{}", conversation // 7 % 5),
        )
        conversation_ids = rows["conversation_id"].unique()
        sample_keys = [crc32(text.encode()) for text in conversation_ids]
        rows = rows.with_columns(
            sample_key=pl.col("conversation_id").replace_strict(conversation_ids, sample_keys),
        )
        flush_time = int(starts[-1]) // 10**6
        write_segment(
            store, HistorySegment("main", flush_time - 1, flush_time, len(rows)), rows.cast(dict(SCHEMA)).lazy()
        )


def _list_pages(service):
    """Return the path of each page. The runs that they look up are among the oldest."""

    def find_old_run(tool):
        return service.get(f"{API_PREFIX}/runs?agent=busy&until=25d&limit=1&tool={tool}").json()["runs"][0]

    common_run, rare_run = find_old_run("check"), find_old_run("tool_50")
    return {
        "fleet": "/",
        "agent": BUSY_AGENT_PATH,
        "incident": f"{BUSY_AGENT_PATH}/incidents/latest",
        "forensics": f"{BUSY_AGENT_PATH}/forensics",
        "forensics, two hours": f"{BUSY_AGENT_PATH}/forensics?since=2h",
        "forensics, a segment": f"{BUSY_AGENT_PATH}/forensics?segment=tenant-1",
        "vendors": "/vendors",
        "vendor": f"/vendors/{FAULTY_FINGERPRINT}",
        "findings": "/findings",
        "run": rare_run["page"],
        "similar runs, a common path": f"{common_run['page']}/similar",
        "similar runs, a rare path": f"{rare_run['page']}/similar",
        "search, a trace": f"/search?q={rare_run['trace_id']}",
        "search, a conversation": f"/search?q={rare_run['conversation_id']}",
        "runs": "/runs",
        "runs, an old fingerprint": "/runs?vendor=fp_2",
        "runs, a small agent and a rare tool": "/runs?agent=agent-7&tool=tool_399",
        "runs, no match": "/runs?mode=none",
    }


def _measure_pages(service):
    """Yield each page's latency, and that of a request of 512 spans with and without concurrent forensics."""
    numbers = count()

    def send_request(script="look check refund"):
        runs = (encode_run_spans(script, "busy", next(numbers), time.time_ns()) for _ in range(64))
        return time_request(service.send_http, next(batch_requests(span for spans in runs for span in spans)))

    def measure_latencies():
        return sorted(time.sleep(0.05) or send_request() for _ in range(100))

    send_request()
    send_request("look refund")
    wait_until(lambda: service.get_metric("drift_active"))
    for name, path in _list_pages(service).items():
        start = get_cpu_seconds(service)
        yield (
            f"page {name}",
            f"{time_request(service.get, path):6.2f} s, {get_cpu_seconds(service) - start:.2f} s of CPU",
        )
    quiet, done = measure_latencies(), Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [service.get(f"{BUSY_AGENT_PATH}/forensics") for _ in iter(done.is_set, True)])
        busy = measure_latencies()
        done.set()
    for name, times in (("alone", quiet), ("beside forensics", busy)):
        yield (
            f"a request of spans {name}",
            f"median {times[50] * 1000:.0f} ms, longest of 100 {times[-1] * 1000:.0f} ms",
        )


def measure_queries(directory, runs):
    data_directory = directory / "data"
    size = sum(file.stat().st_size for file in (data_directory / "history").iterdir())
    yield f"{runs:,} runs", f"{size / 2**20:,.0f} MiB"
    for arguments in QUERIES:
        yield (
            f"forensics {' '.join(arguments)}",
            format_command_time("forensics", *arguments, "--data-dir", data_directory),
        )
    with ServiceProcess(directory) as service:
        yield from _measure_pages(service)


def measure_history():
    """Measure with 10,000 and with 10,000,000 stored runs."""
    yield _measure_writes(300, 200)
    yield _measure_writes(20_000, 20)
    for runs in 10_000, 10_000_000:
        with temporary_directory() as directory:
            with ServiceProcess(directory) as service:
                service.stop()
            generate_history(open_object_store(service.data_directory / "history"), runs, time.time_ns())
            yield from measure_queries(directory, runs)


MEASURES = (measure_history,)
