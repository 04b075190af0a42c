"""Variations of the adapted formats. tests/translator/inputs has one complete sample of most of them."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from driftprint.analysis.offline import read_runs
from driftprint.cli.report.runs import RunListing
from driftprint.config.root import Settings

INPUTS = Path(__file__).parents[2] / "translator/inputs"
START = datetime(2026, 1, 1, tzinfo=UTC)


def format_time(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def format_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def summarize_runs(*paths, on_warning=pytest.fail):
    runs = [run for batch in read_runs(paths, Settings(), on_warning) for run in batch]
    return [
        (
            run["agent"],
            [(call["name"], call["failed"]) for call in run["tool_calls"] or ()],
            run["model_calls"],
            run["input_tokens"],
        )
        for run in RunListing(runs, Settings()).to_records()
    ]


@pytest.fixture
def summarize_text(tmp_path):
    def write_and_summarize(text, **options):
        (tmp_path / "file").write_text(text)
        return summarize_runs(tmp_path / "file", **options)

    return write_and_summarize


LAYOUTS = {
    "lines": format_lines,
    "array": json.dumps,
    "indented objects": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "page": lambda records: json.dumps({"data": records, "meta": {"page": 1}}, indent=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_langfuse_observations_are_read_in_any_layout(summarize_text, layout):
    observations = json.loads((INPUTS / "langfuse-trace-download/input.json").read_text())["observations"]
    for observation in observations:
        observation["providedModelName"] = observation.pop("model")
        observation["input"] = {"data": [{"query": "not an envelope"}]}
        for key in "id", "traceId", "parentObservationId":
            observation[key] = observation[key] and f"not hex {observation[key]}"
    observations[0]["usageDetails"] = {"input": 10.0, "input_cached_tokens": "400", "output": 37, "total": 447}
    observations[2]["level"] = "ERROR"
    observations[3]["usageDetails"]["cache_read_input_tokens"] = 300
    assert summarize_text(LAYOUTS[layout](observations)) == [("parcel-desk", [("track_parcel", True)], 2, 730)]


def test_langfuse_trace_is_the_root_of_parentless_observations(summarize_text):
    download = json.loads((INPUTS / "langfuse-trace-download/input.json").read_text())
    observations = [
        item | {"parentObservationId": None} for item in download["observations"] if item["type"] != "AGENT"
    ]
    trace = download["trace"] | {"observations": observations}
    assert summarize_text(json.dumps(trace)) == [("parcel-desk", [("track_parcel", False)], 2, 730)]


def make_phoenix_spans():
    reply = {"message.role": "assistant", "message.tool_calls": [{"tool_call.function.name": "search"}]}
    kinds = [
        ("AGENT", "planner", 0, 9, {}),
        ("LLM", "chat", 1, 2, {"llm.token_count.prompt": 100, "llm.model_name": "m", "llm.output_messages": [reply]}),
        ("TOOL", "search", 3, 4, {"tool.name": "search"}),
        ("LLM", "chat", 5, 6, {"llm.token_count.prompt": 150, "llm.model_name": "m"}),
    ]
    return [
        {
            "name": name,
            "context": {"trace_id": "ab" * 16, "span_id": f"{number:016x}"},
            "span_kind": kind,
            "parent_id": None if kind == "AGENT" else f"{1:016x}",
            "start_time": format_time(start),
            "end_time": format_time(end),
            "status_code": "ERROR" if kind == "TOOL" else "OK",
            "attributes": attributes,
        }
        for number, (kind, name, start, end, attributes) in enumerate(kinds, 1)
    ]


PHOENIX_RUNS = [("planner", [("search", True)], 2, 250)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_phoenix_spans_are_read_in_any_layout(summarize_text, layout):
    assert summarize_text(LAYOUTS[layout](make_phoenix_spans())) == PHOENIX_RUNS


def test_phoenix_dataframe_is_read_from_json_and_parquet(tmp_path):
    rows = [
        {f"{group}.{key}": value for group in ("context", "attributes") for key, value in span.pop(group).items()}
        | span
        for span in make_phoenix_spans()
    ]
    frame = pl.DataFrame(rows).with_columns(
        pl.col("start_time", "end_time").str.to_datetime(time_zone="UTC"),
        pl.col("attributes.llm.token_count.prompt").cast(float),
    )
    frame.write_parquet(tmp_path / "spans.parquet")
    frame.with_columns(pl.selectors.datetime().dt.epoch("ms")).write_json(tmp_path / "spans.json")
    assert summarize_runs(tmp_path / "spans.parquet") == summarize_runs(tmp_path / "spans.json") == PHOENIX_RUNS


def test_phoenix_otlp_page_is_read(summarize_text):
    attributes = {"openinference.span.kind": {"string_value": "LLM"}, "llm.token_count.prompt": {"int_value": 7}}
    span = {
        "trace_id": "ab" * 16,
        "span_id": "cd" * 8,
        "start_time_unix_nano": 10**18,
        "end_time_unix_nano": 10**18 + 1,
    }
    span["attributes"] = [{"key": key, "value": value} for key, value in attributes.items()]
    assert [run[2:] for run in summarize_text(LAYOUTS["page"]([span]))] == [(1, 7)]


def make_claude_record(number, role, content, **fields):
    message = {"role": role, "content": content} | fields.pop("message", {})
    record = {
        "parentUuid": None,
        "type": role,
        "uuid": f"u{number}",
        "sessionId": "s",
        "timestamp": format_time(number),
    }
    return record | {"message": message} | fields


def make_claude_reply(number, *tool_names, **fields):
    blocks = [{"type": "tool_use", "id": f"t{number}", "name": name, "input": {"batches": [{}]}} for name in tool_names]
    message = {"id": f"m{number}", "model": "claude", "usage": {"input_tokens": 1, "cache_read_input_tokens": 9}}
    return make_claude_record(
        number, "assistant", blocks or [{"type": "text", "text": "ok"}], message=message, **fields
    )


CLAUDE_SESSION = [
    {"type": "summary", "summary": "An earlier session", "leafUuid": "u0"},
    make_claude_record(1, "user", "<command-name>/model</command-name>"),
    make_claude_record(2, "user", "<local-command-stdout>Set</local-command-stdout>"),
    make_claude_record(3, "user", "Fix the test."),
    make_claude_reply(4, "Task"),
    make_claude_record(5, "user", "Find it.", isSidechain=True),
    make_claude_reply(6, isSidechain=True, parentUuid="u5"),
    make_claude_record(7, "user", [{"type": "tool_result", "tool_use_id": "t4", "is_error": True}]),
    make_claude_record(8, "user", "The conversation so far.", isCompactSummary=True),
    make_claude_reply(9),
    make_claude_record(10, "user", [{"type": "text", "text": "[Request interrupted by user]"}]),
    make_claude_record(11, "user", [{"type": "text", "text": "Thanks."}]),
    make_claude_reply(12),
]
CLAUDE_RUNS = [
    ("claude-code", [("Task", True)], 2, 20),
    ("claude-code:subagent", [], 1, 10),
    ("claude-code", [], 1, 10),
]


def test_claude_code_prompts_are_counted_once_across_resumed_sessions(tmp_path):
    (tmp_path / "first.jsonl").write_text(format_lines(CLAUDE_SESSION[:10]))
    (tmp_path / "resumed.jsonl").write_text(format_lines(CLAUDE_SESSION))
    assert summarize_runs(tmp_path) == CLAUDE_RUNS


def test_invalid_transcript_lines_are_reported_and_skipped(summarize_text):
    truncated, malformed = json.dumps(CLAUDE_SESSION[3])[:70] + "\n", {"type": "user", "sessionId": "s"}
    text, warnings = format_lines(CLAUDE_SESSION[:4]) + truncated + format_lines([malformed, *CLAUDE_SESSION[4:]]), []
    assert summarize_text(text, on_warning=warnings.append) == CLAUDE_RUNS
    assert [warning.partition(", ")[2] for warning in warnings] == [
        "line 5: the record is truncated",
        "line 6: not a valid transcript record: the key 'message' is missing",
    ]


def test_older_codex_rollout_is_split_at_user_messages(summarize_text):
    def make_usage(total):
        info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": 100}}
        return "event_msg", {"type": "token_count", "info": info}

    answer = "response_item", {"type": "message", "role": "assistant"}
    output = json.dumps({"output": "x" * 999, "metadata": {"exit_code": 2}}, separators=(",", ":"))
    records = [
        ("session_meta", {"id": "s", "source": "cli"}),
        ("response_item", {"type": "message", "role": "user"}),
        ("event_msg", {"type": "user_message", "message": "Fix the test."}),
        ("event_msg", {"type": "token_count", "info": None}),
        ("response_item", {"type": "function_call", "name": "shell", "call_id": "1", "arguments": "{}"}),
        make_usage(100),
        ("response_item", {"type": "function_call_output", "call_id": "1", "output": output}),
        ("response_item", {"type": "custom_tool_call", "name": "apply_patch", "call_id": "2", "input": "patch"}),
        make_usage(100),
        ("response_item", {"type": "custom_tool_call_output", "call_id": "2", "output": "Done"}),
        make_usage(200),
        answer,
        make_usage(300),
        ("event_msg", {"type": "user_message", "message": "Thanks."}),
        answer,
        make_usage(400),
    ]
    lines = [
        {"timestamp": format_time(n), "type": kind, "payload": payload} for n, (kind, payload) in enumerate(records)
    ]
    assert summarize_text(format_lines(lines)) == [
        ("codex", [("shell", True), ("apply_patch", False)], 3, 300),
        ("codex", [], 1, 100),
    ]
