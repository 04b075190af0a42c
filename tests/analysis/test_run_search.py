"""Searches agree with a brute-force pass over the verdicts, in small, merged and release 0.1.0 segments alike."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from driftprint.analysis.run_search import RunFilter, extract_trace_id, find_run, search_runs
from driftprint.analysis.similar_runs import find_similar_paths
from driftprint.config.history import HistorySettings
from driftprint.detection.signature.path_format import format_path
from driftprint.detection.signature.shingles import compute_jaccard, compute_signature
from driftprint.model.action import Action, Risk
from driftprint.model.errors import InputError
from driftprint.model.findings import ModeMatch, Verdict
from driftprint.model.run import SECOND, AgentId, CallPath, ToolCall, Vendor, get_tool_names
from driftprint.storage.history.compaction import MIN_SEGMENTS_TO_MERGE
from driftprint.storage.history.path_keys import PATH_KEY_COLUMNS, compute_path_keys
from driftprint.storage.history.reader import HistoryReader
from driftprint.storage.history.time_range import TimeRange
from driftprint.storage.history.writer import HistoryWriter
from tests.support.history import build_history_frame
from tests.support.runs import START, make_path, make_run

pytestmark = pytest.mark.slow

AGENTS = AgentId("support"), AgentId("support", "staging"), AgentId("sales")
SHELL_PATH = CallPath(((ToolCall("bash", actions=(Action("git push", Risk.WRITE),)),), ()), "answer")
LONG_SCRIPT = "a b c d e f g h"
PATHS = [
    *map(make_path, ["look save", "look check save", "", LONG_SCRIPT, f"{LONG_SCRIPT} i", "a b c d e f! f g h"]),
    SHELL_PATH,
    CallPath(None),
]


def generate_verdicts():
    """Runs arrive out of order, and about four have each start time."""
    rng = Random(0)
    for number in range(360):
        run = make_run(
            rng.choice(PATHS),
            minute=10 * rng.randrange(90),
            conversation_id=rng.choice([None, f"talk-{number % 7}"]),
            segment=rng.choice([None, "acme", "globex"]),
            turn_vendors=(None, Vendor("m", "m-1", f"fp_{number // 50}")),
        )
        run = replace(run, agent=rng.choice(AGENTS), trace_id=rng.randbytes(16), span_id=rng.randbytes(8))
        mode = rng.choice("xy")
        match = ModeMatch(rng.choice(["typical", "outlier"]), 0.5, mode, f"mode {mode}", "")
        yield Verdict(run, "digest", "digest", "baseline", match, rng.random(), incident_id=rng.choice([None, "i-1"]))


VERDICTS = list(generate_verdicts())


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    build_history_frame(VERDICTS[:40]).drop(PATH_KEY_COLUMNS).write_parquet(directory / "v1-old-9-9-40.parquet")
    writer = HistoryWriter(directory, HistorySettings(retention_days=36_500), clock=lambda: 1_800_014_400)
    for flush, start in enumerate(range(40, len(VERDICTS), 8), 1):
        writer.add(VERDICTS[start : start + 8])
        writer.flush()
        if flush % MIN_SEGMENTS_TO_MERGE == 0:
            writer.run_maintenance()
    footers = writer.history.list_readable_segments()
    assert {(segment.writer, bool(footer.summaries)) for segment, footer in footers.items()} == {
        ("old", False),
        ("main", False),
        ("main", True),
    }
    return HistoryReader(directory)


def sort_newest_first(verdicts):
    return sorted(verdicts, key=lambda verdict: (verdict.run.start, verdict.run.trace_id), reverse=True)


@pytest.mark.parametrize(
    ("filters", "is_match"),
    [
        ({"agent": "support"}, lambda v: v.run.agent.name == "support"),
        ({"agent": "support", "namespace": "staging"}, lambda v: v.run.agent == AGENTS[1]),
        ({"conversation_id": "talk-3"}, lambda v: v.run.conversation_id == "talk-3"),
        ({"label": "outlier", "segment": "acme"}, lambda v: (v.match.label, v.run.segment) == ("outlier", "acme")),
        ({"mode": "x"}, lambda v: v.match.mode_id == "x"),
        ({"mode": "mode y"}, lambda v: v.match.mode_id == "y"),
        ({"not_mode": ("x",)}, lambda v: (v.match.mode_id, v.match.label) != ("x", "typical")),
        ({"tool": "check"}, lambda v: "check" in get_tool_names(v.run.path)),
        ({"tool": "bash: git push"}, lambda v: v.run.path == SHELL_PATH),
        ({"action": "git push"}, lambda v: v.run.path == SHELL_PATH),
        ({"action": "bash: git push"}, lambda v: v.run.path == SHELL_PATH),
        ({"vendor": "fp_0"}, lambda v: v.run.turn_vendors[1].fingerprint == "fp_0"),
        ({"vendor": "m-1", "incident": "i-1"}, lambda v: v.incident_id),
        ({"flow": "look → save"}, lambda v: v.run.path == PATHS[0]),
        ({"not_flow": tuple(map(format_path, PATHS[1:]))}, lambda v: v.run.path == PATHS[0]),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_each_filter_selects_exactly_its_runs(history, filters, is_match):
    expected = sort_newest_first(filter(is_match, VERDICTS))
    assert 0 < len(expected) < len(VERDICTS)
    assert search_runs(history, RunFilter(**filters), 1000) == (expected, None)


@pytest.mark.parametrize("name", ["agent", "conversation_id", "tool", "action", "vendor", "segment", "mode"])
def test_an_unknown_value_matches_no_run(history, name):
    assert search_runs(history, RunFilter(**{name: "^.*$"}), 10) == ([], None)


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_pages_hold_each_run_once_although_start_times_tie(history, limit):
    time_range, found, cursor = TimeRange(START + 6000 * SECOND, START + 9000 * SECOND), [], ""
    while cursor is not None:
        verdicts, cursor = search_runs(history, RunFilter(), limit, time_range, cursor)
        assert len(verdicts) == limit or cursor is None
        found += verdicts
    assert found == sort_newest_first(v for v in VERDICTS if time_range.since <= v.run.start <= time_range.until)


def test_a_trace_is_found_in_every_kind_of_segment(history):
    for verdict in VERDICTS[::39]:
        run = verdict.run
        assert search_runs(history, RunFilter(run.trace_id.hex().upper()), 10).verdicts == [verdict]
        assert find_run(history, run.agent, run.trace_id.hex(), run.span_id.hex()) == verdict
        assert find_run(history, run.agent, "0" * 24 + run.trace_id.hex()[24:], None) is None


@pytest.mark.parametrize(
    "text",
    [
        " 0AF7651916CD43DD8448EB211C80319C\n",
        "af7651916cd43dd8448eb211c80319c",
        "0af76519-16cd-43dd-8448-eb211c80319c",
        "0x0af7651916cd43dd8448eb211c80319c",
        "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "https://jaeger.example.com/trace/0af7651916cd43dd8448eb211c80319c?uiFind=b7ad6b7169203331",
    ],
)
def test_a_trace_id_is_recognized_as_people_paste_it(text):
    assert extract_trace_id(text) == "0af7651916cd43dd8448eb211c80319c"


@pytest.mark.parametrize("filters", [{"trace_id": "abc"}, {"path_id": "xyz"}], ids=str)
def test_a_malformed_id_is_rejected(history, filters):
    with pytest.raises(InputError, match=f"{next(iter(filters))} must be"):
        search_runs(history, RunFilter(**filters), 10)


@pytest.mark.parametrize("path", PATHS, ids=format_path)
def test_similar_paths_have_exact_counts_and_first_runs(history, path):
    results = find_similar_paths(history, path, 10)
    similarities = {other: compute_jaccard(compute_signature(path), compute_signature(other)) for other in PATHS}
    assert results[0].path == path
    assert {other for other in PATHS if similarities[other] >= 0.6} <= {result.path for result in results}
    assert [result.similarity for result in results] == sorted((similarities[r.path] for r in results), reverse=True)
    for result in results:
        runs = [verdict.run for verdict in VERDICTS if verdict.run.path == result.path]
        assert {usage.agent: usage.run_count for usage in result.usages} == Counter(run.agent for run in runs)
        assert find_run(history, result.usages[0].agent, *result.first_run).run.start == min(run.start for run in runs)
        assert len(search_runs(history, RunFilter(path_id=result.path_id), 1000).verdicts) == result.run_count


def test_stored_path_keys_do_not_change():
    """Runs that were stored with other keys would no longer be found."""
    assert compute_path_keys(PATHS[1]) == {
        "flow": "look → check → save",
        "path_id": 0xF3ADA86299C2,
        "path_sketch": 0xA0188AF4D83C484,
    }
