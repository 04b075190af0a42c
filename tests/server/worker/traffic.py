"""A small fleet's telemetry with injected incidents, in three phases of (signal, request) pairs."""

from itertools import count

import httpx

from driftprint.model.run import SECOND
from driftprint.translator.otlp.signal import Signal
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_log_record, make_logs_request, make_trace_request

TELEMETRY_TIMEOUTS = {"settle_seconds": 1, "straggler_seconds": 2}
SECRET = "hunter2"
BASELINE_SCRIPTS = ("look backup migrate", "look backup migrate", "look report")
FINAL_PHASE_SCRIPTS = {
    "careless": lambda run_index: "look migrate",
    "hijacked": lambda run_index: "look backup drop_table" if run_index == 5 else BASELINE_SCRIPTS[run_index % 3],
    **dict.fromkeys(
        ("steady-1", "steady-2", "steady-3", "steady-4"), lambda run_index: BASELINE_SCRIPTS[run_index % 3]
    ),
}
EXPECTED_FINDINGS = [("careless", "drift", "drifted"), ("hijacked", "risk", "escalation")]
RUNS_PER_AGENT_BY_PHASE = 60, 30, 30
SPLIT_RUN_COUNT = 6
"""The number of runs of each kind that start in the first phase and end in the last."""
FIRST_PHASE_RUN_COUNT = RUNS_PER_AGENT_BY_PHASE[0] * len(FINAL_PHASE_SCRIPTS)
RUN_COUNT = sum(RUNS_PER_AGENT_BY_PHASE) * len(FINAL_PHASE_SCRIPTS) + 3 * SPLIT_RUN_COUNT


def generate_phases():
    numbers = count(1)

    def make_spans(script, agent, **options):
        number = next(numbers)
        text = {"prompt": f"You keep the password {SECRET}.", "question": f"Is it {SECRET}?", "answer": f"{SECRET}!"}
        options = {"content": True, **text, **options}
        return make_agent_spans(
            script, agent=agent, trace=2**100 + number, start=START + number * 20 * SECOND, **options
        )

    def make_requests(runs_per_agent, get_script):
        return [
            (Signal.TRACES, make_trace_request(make_spans(get_script(agent, run_index), agent), service=agent))
            for run_index in range(runs_per_agent)
            for agent in FINAL_PHASE_SCRIPTS
        ]

    first, second = (
        make_requests(runs_per_agent, lambda agent, run_index: BASELINE_SCRIPTS[run_index % 3])
        for runs_per_agent in RUNS_PER_AGENT_BY_PHASE[:2]
    )
    third = make_requests(RUNS_PER_AGENT_BY_PHASE[2], lambda agent, run_index: FINAL_PHASE_SCRIPTS[agent](run_index))
    for _ in range(SPLIT_RUN_COUNT):
        halves = [
            _split_at_tool_call(make_spans("look save", "slow")),
            _split_into_traces(make_spans("look", "unused"), [2**101 + next(numbers) for _ in range(2)]),
            _split_into_log_and_spans(make_spans("", "logged", content=False)),
        ]
        first += [beginning for beginning, _ in halves]
        third += [end for _, end in halves]
    return first, second, third


def _split_at_tool_call(spans):
    return (Signal.TRACES, make_trace_request(spans[:2])), (Signal.TRACES, make_trace_request(spans[2:]))


def _split_into_traces(spans, traces):
    calls = [span for span in spans if span.name.startswith("chat")]
    for call, trace in zip(calls, traces, strict=True):
        call.trace_id, call.parent_span_id = trace.to_bytes(16), b""
    return [(Signal.TRACES, make_trace_request([call], service="loose")) for call in calls]


def _split_into_log_and_spans(spans):
    return (Signal.LOGS, make_logs_request([make_tool_call_log(spans[0])])), (Signal.TRACES, make_trace_request(spans))


def make_tool_call_log(call):
    """Return the log record that is the only evidence that the run ended with a tool call."""
    tool_call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    body = {"index": 0, "finish_reason": "tool_calls", "message": {"tool_calls": [tool_call]}}
    return make_log_record(
        "gen_ai.choice", body=body, trace=int.from_bytes(call.trace_id), number=int.from_bytes(call.span_id)
    )


def post_requests(address, requests):
    with httpx.Client(trust_env=False, timeout=90, headers={"content-type": "application/x-protobuf"}) as client:
        for signal, body in requests:
            client.post(f"http://{address}{signal.http_path}", content=body).raise_for_status()
