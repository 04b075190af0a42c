"""Span builders for the assembly tests."""

from itertools import count

from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

from driftprint.model.run import SECOND
from tests.support.assembly import format_script
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_log_record, make_logs_request, make_span

SCRIPT = "look notify+save apply! apply"
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 10}
HOUR = 3_600 * SECOND
_trace_numbers = count(1_000)


def make_timed_span(start_seconds, end_seconds, name, number, parent=None, attributes=None, **options):
    times = {"start": START + round(start_seconds * SECOND), "end": START + round(end_seconds * SECOND)}
    attributes = {"chat": CHAT}.get(name, {"gen_ai.conversation.id": "c"}) | (attributes or {})
    return make_span(name, attributes, number=number, parent=parent, **times, **options)


def reparent_spans(parent, spans, number_offset):
    """Add `number_offset` to the span ids, and make the span numbered `parent` the parent of the root."""
    for span in spans:
        span_number, parent_number = (int.from_bytes(span.span_id), int.from_bytes(span.parent_span_id))
        span.span_id = (span_number + number_offset).to_bytes(8)
        span.parent_span_id = (parent_number + number_offset if parent_number else parent).to_bytes(8)
    return spans


def get_scripts(harness):
    return [format_script(run) for run in harness.runs]


def make_evaluation_record(**options):
    fields = {"name": "groundedness", "score.label": "fail", "score.value": 0.25, "explanation": "It says SECRET."}
    fields = {f"gen_ai.evaluation.{key}": value for key, value in fields.items()} | options.pop("fields", {})
    return make_log_record("gen_ai.evaluation.result", fields, **options)


def split_into_traces(spans, name_prefixes=("chat",)):
    selected = [span for span in spans if span.name.startswith(name_prefixes)]
    for span in selected:
        span.trace_id, span.parent_span_id = next(_trace_numbers).to_bytes(16), b""
    return selected


def make_standalone_calls(script, **options):
    return split_into_traces(make_agent_spans(script, content=True, **options))


def make_prompt_events(script, start_seconds, session="session-1", attributes=None):
    """Return Claude Code's log events for one prompt, a second apart."""
    usage = {"model": "m", "input_tokens": 500, "output_tokens": 40} | (attributes or {})
    events = [("user_prompt", {}), ("api_request", usage)]
    for name in script.split():
        result = {"tool_name": name.rstrip("!"), "success": str(not name.endswith("!")).lower()}
        events += ("tool_result", result), ("api_request", usage)
    return [
        make_log_record(name, fields | {"session.id": session}, trace=0, number=0, time=START + seconds * SECOND)
        for seconds, (name, fields) in enumerate(events, start_seconds)
    ]


def make_event_request(events, **resource):
    request = LogsData.FromString(make_logs_request(events, service="claude-code", resource=resource))
    request.resource_logs[0].scope_logs[0].scope.name = "com.anthropic.claude_code.events"
    return request.SerializeToString()
