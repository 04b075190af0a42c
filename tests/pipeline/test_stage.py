"""Invariants that hold for every stage. Add each new stage to `STAGES`."""

import gc
import random
import sys
from functools import cache
from itertools import batched
from types import FunctionType, ModuleType

import msgspec
import pytest

from driftprint.config.root import Settings
from driftprint.model.findings import Outcome
from driftprint.model.run import SECOND
from driftprint.pipeline.assembly import (
    agent_resolver,
    call_linker,
    completed_run_index,
    cross_trace_dedup,
    finalizer,
    reorder_buffer,
    session_assembler,
)
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.assembly.stage_output import RunBatch
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.batch import SpanBatch
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.pipeline.assembly.helpers import (
    make_evaluation_record,
    make_event_request,
    make_prompt_events,
    make_standalone_calls,
    split_into_traces,
)
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_logs_request, make_trace_request
from tests.support.state import InMemoryCheckpoint

SECTIONS = {"telemetry": {"unit": "conversation", "conversation_timeout_seconds": 60, "timeout_seconds": 90}}
SETTINGS = msgspec.convert(SECTIONS, Settings)
TICK = 5 * SECOND

UPSTREAM_STAGES = {
    "assembler": lambda settings: AssemblyPipeline(settings).assembler,
    "sessions": lambda settings: AssemblyPipeline(settings).sessions,
    "linker": lambda settings: AssemblyPipeline(settings).linker,
    "reorder_buffer": lambda settings: AssemblyPipeline(settings).reorder_buffer,
    "joiner": lambda settings: AssemblyPipeline(settings).joiner,
    "profiler": Profiler,
}
"""In pipeline order: each is tested on the output of the previous one."""
STAGES = {**UPSTREAM_STAGES, "pipeline": AnalysisPipeline}

pytestmark = pytest.mark.parametrize("name", STAGES)


def generate_requests(tick, agent, rng):
    """Yield (delay in ticks, signal, body) for one run of each kind."""

    def get_options(kind):
        return {"trace": 10 * tick + kind, "start": START + tick * TICK + kind, "agent": agent}

    script = rng.choice(["look save", "look", "look look! save"]) if tick < 45 else "drop_table"
    yield 0, Signal.TRACES, make_trace_request(make_agent_spans(script, **get_options(1)))
    yield 3, Signal.TRACES, make_trace_request(make_agent_spans(script, **get_options(1)))  # A resend.
    yield 1, Signal.LOGS, make_logs_request([make_evaluation_record(trace=10 * tick + 1, time=START + tick * TICK)])
    resource = {"gen_ai.agent.name": f"{agent}-cli"}
    events = make_prompt_events("Read Edit", 5 * tick, session=f"{agent}-{tick // 4}")
    yield 0, Signal.LOGS, make_event_request(events[:3], **resource)
    yield 1, Signal.LOGS, make_event_request(events[3:5], **resource)
    split = make_agent_spans("look save", content=True, **get_options(2))
    yield 0, Signal.TRACES, make_trace_request(split[:2])
    yield rng.choice([2, 30]), Signal.TRACES, make_trace_request(split[2:])
    for delay, call in enumerate(make_standalone_calls("look", **get_options(3))):
        yield delay, Signal.TRACES, make_trace_request([call], service=f"{agent}-client")
    yield 2, Signal.TRACES, make_trace_request(make_agent_spans("save", **get_options(4)), service=f"{agent}-client")
    duplicates = split_into_traces(make_agent_spans("save", **get_options(4)))
    yield rng.choice([2, 4]), Signal.TRACES, make_trace_request(duplicates, service=f"{agent}-client", scope="sdk")
    yield 0, Signal.TRACES, make_trace_request(make_agent_spans("look", conversation=f"c{tick // 3}", **get_options(5)))


@cache
def get_inputs(name, tick_count=60, has_unique_agents=False):
    """Return the input batch of the stage for each tick."""
    order = list(UPSTREAM_STAGES)
    if name in order[1:]:
        previous = order[order.index(name) - 1]
        return run_stage(STAGES[previous](SETTINGS), get_inputs(previous, tick_count, has_unique_agents))
    rng, translator = random.Random(0), RequestTranslator(SETTINGS, b"key")
    batches = [SpanBatch() for _ in range(tick_count)]
    for tick in range(tick_count):
        for delay, signal, body in generate_requests(tick, f"agent-{tick if has_unique_agents else 0}", rng):
            if tick + delay < tick_count:
                batch = translator.translate(signal, body)
                batches[tick + delay].spans += batch.spans
                batches[tick + delay].session_events += batch.session_events
                batches[tick + delay].confirmed_keys |= batch.confirmed_keys
    return batches


def run_stage(stage, batches):
    return [stage.process(batch, tick * TICK) for tick, batch in enumerate(batches)] + [stage.drain()]


def flatten_outputs(outputs):
    """Return the items of each field of `outputs`, as comparable strings."""
    fields = zip(*map(msgspec.structs.astuple, outputs), strict=True)
    return [
        [msgspec.json.encode(item, enc_hook=lambda interned: interned.metadata) for items in field for item in items]
        for field in fields
    ]


def split_batch(batch, size):
    if isinstance(batch, SpanBatch):
        chunks = batched(batch.spans, size, strict=False)
        return [SpanBatch(list(spans), batch.confirmed_keys) for spans in chunks] + [
            SpanBatch(session_events=batch.session_events)
        ]
    fields = msgspec.structs.asdict(batch).items()
    chunks = [(name, list(chunk)) for name, items in fields for chunk in batched(items, size, strict=False)]
    return [RunBatch(**{name: chunk}) for name, chunk in chunks] or [batch]


def measure_size(root):
    """Return the size in bytes of the objects reachable from `root`, excluding code."""
    pending, visited, size = [root], set(), 0
    while pending:
        item = pending.pop()
        if id(item) not in visited and not isinstance(item, type | ModuleType | FunctionType):
            visited.add(id(item))
            size += sys.getsizeof(item)
            pending += msgspec.structs.astuple(item) if isinstance(item, msgspec.Struct) else gc.get_referents(item)
    return size


@pytest.mark.slow
@pytest.mark.parametrize("interval", [1, 7])
def test_restoring_a_snapshot_equals_continuing(name, interval):
    stage, checkpoint, outputs = STAGES[name](SETTINGS), InMemoryCheckpoint(), []
    for tick, batch in enumerate(get_inputs(name)):
        outputs.append(stage.process(batch, tick * TICK))
        checkpoint.save_state(stage)
        if tick % interval == 0:
            stage = checkpoint.restore_state(STAGES[name](SETTINGS))
    expected = flatten_outputs(run_stage(STAGES[name](SETTINGS), get_inputs(name)))
    assert flatten_outputs([*outputs, stage.drain()]) == expected
    assert len(expected[0]) > 100


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 4])
def test_batch_size_does_not_change_the_output(name, size):
    def collect_output(split):
        stage, outputs = STAGES[name](SETTINGS), []
        for tick, batch in enumerate(get_inputs(name)):
            # Timeouts expire first, because a part of a batch cannot reset the timers of the other parts.
            outputs.append(stage.advance(tick * TICK))
            outputs += [stage.process(part, tick * TICK) for part in split(batch)]
        return list(map(sorted, flatten_outputs([*outputs, stage.drain()])))

    assert collect_output(lambda batch: split_batch(batch, size)) == collect_output(lambda batch: [batch])


@pytest.mark.slow
def test_drain_and_timeouts_leave_no_open_run(name):
    drained, expired = STAGES[name](SETTINGS), STAGES[name](SETTINGS)
    run_stage(drained, get_inputs(name))
    for tick, batch in enumerate(get_inputs(name)):
        expired.process(batch, tick * TICK)
    for hour in range(1, 5):
        expired.advance(hour * 3_600 * SECOND)
    assert drained.open_run_count == expired.open_run_count == 0
    assert expired.drain() in (RunBatch(), Outcome())


@pytest.mark.slow
def test_memory_is_bounded_without_snapshots(name, monkeypatch):
    inputs = get_inputs(name, 300, has_unique_agents=True)
    monkeypatch.setattr(completed_run_index, "_BUCKET_COUNT", 16)
    monkeypatch.setattr(completed_run_index, "MAX_SEGMENTS", 2)
    monkeypatch.setattr(completed_run_index, "MAX_AGENTS", 10)
    monkeypatch.setattr(session_assembler, "MAX_HISTORIES", 10)
    monkeypatch.setattr(finalizer, "MAX_SERVICES", 10)
    monkeypatch.setattr(agent_resolver, "MAX_ATTRIBUTIONS", 10)
    monkeypatch.setattr(call_linker, "MAX_EXPIRED_REQUESTS", 10)
    monkeypatch.setattr(cross_trace_dedup, "MAX_SERVICES", 10)
    monkeypatch.setattr(cross_trace_dedup, "MAX_RECENT_RUNS", 20)
    monkeypatch.setattr(cross_trace_dedup, "MAX_INDEXED_KEYS", 20)
    monkeypatch.setattr(cross_trace_dedup, "MIRROR_INDEX_MEBIBYTES", 0.01)
    monkeypatch.setattr(reorder_buffer, "MAX_BUFFERED_BYTES", 20_000)
    monkeypatch.setattr(reorder_buffer, "MAX_BARRIER_AGENTS", 10)
    settings = msgspec.convert(SECTIONS | {"limits": {"open_bytes": 200_000, "open_runs": 10, "agents": 5}}, Settings)
    stage, sizes = STAGES[name](settings), []
    for tick, batch in enumerate(inputs):
        stage.process(batch, 0)  # No timeout expires, so only the limits bound the state.
        if tick % 10 == 0:
            sizes.append(measure_size(stage))
    assert max(sizes[20:]) < 1.15 * max(sizes[:10])
