"""Evaluators and the learned answer shape, through `analyze` and `serve`."""

import json
import random
from collections import Counter

import pytest

from driftprint.analysis import offline
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.evaluators import parse_settings, write_config
from tests.support.programs import run_driftprint, wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_log_record, make_logs_request, make_trace_request, write_requests

pytestmark = pytest.mark.slow

SECRET = "hunter2-marker"
CHECKS = [
    {"type": "ends_with", "token": "[DONE]"},
    {"type": "sentences", "min": 2, "max": 2},
    {"type": "length", "min": 20, "max": 400},
    {"type": "contains", "text": "Paris", "when_asked": "capital of France"},
]
BASELINE_RUNS, CHANGED_RUNS = 80, 30


def read_events(file):
    """Return the attributes of each event, without their `gen_ai.evaluation.` prefix."""
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    scopes = (scope for line in lines for logs in json.loads(line)["resourceLogs"] for scope in logs["scopeLogs"])
    return [
        {
            attribute["key"].removeprefix("gen_ai.evaluation."): next(iter(attribute["value"].values()))
            for attribute in record["attributes"]
        }
        for scope in scopes
        for record in scope["logRecords"]
    ]


def get_labels(events, name):
    return [event.get("score.label") or event["error.type"] for event in events if event["name"] == name]


def generate_tutor_runs(changed_count=CHANGED_RUNS):
    """Yield runs without tools. The last `changed_count` have three sentences instead of two, and another end token."""
    rng = random.Random(0)
    for index in range(BASELINE_RUNS + CHANGED_RUNS):
        praise = " ".join(rng.choices(["very", "truly", "quite"], k=rng.randint(1, 8)))
        answer = f"The capital is Paris. It is a {praise} fine city, says {SECRET}. [DONE]"
        if index >= BASELINE_RUNS + CHANGED_RUNS - changed_count:
            answer = f"The capital is Paris. It is a {praise} fine city. Says {SECRET}. [OVER]"
        yield make_agent_spans(
            "", agent="tutor", content=True, question="What is the capital of France?", answer=answer
        )


def run_analyze(directory, runs, checks=()):
    traces = write_requests(directory / "traces.pb", map(make_trace_request, runs))
    config = write_config(directory, json.dumps({"evaluators": {"checks": checks}}))
    result = run_driftprint("analyze", traces, "--config", config, "--events", directory / "events.jsonl")
    assert SECRET not in result.stdout + result.stderr + (directory / "events.jsonl").read_text()
    return result.returncode, read_events(directory / "events.jsonl")


def test_checks_detect_a_new_end_token_while_length_and_contains_pass(tmp_path):
    exit_code, events = run_analyze(tmp_path, generate_tutor_runs(), CHECKS)
    assert (
        get_labels(events, "ends_with")
        == get_labels(events, "sentences")
        == ["pass"] * BASELINE_RUNS + ["fail"] * CHANGED_RUNS
    )
    assert get_labels(events, "length") == get_labels(events, "contains") == ["pass"] * (BASELINE_RUNS + CHANGED_RUNS)
    assert (exit_code, get_labels(events, "driftprint.drift")) == (1, ["drifted"])


@pytest.mark.parametrize(("changed_count", "expected"), [(CHANGED_RUNS, ["drifted"]), (0, [])])
def test_learned_answer_features_detect_the_change_without_evaluators(tmp_path, changed_count, expected):
    _, events = run_analyze(tmp_path, generate_tutor_runs(changed_count))
    assert get_labels(events, "driftprint.drift") == expected
    for event in events:
        if event["name"] == "driftprint.drift":
            assert "sentences" in event["explanation"]


def make_ticket_runs():
    """Return runs whose answers have the same features, so that only an evaluator detects the change."""
    words = ["ticket"] * BASELINE_RUNS + ["docket"] * CHANGED_RUNS
    return [make_agent_spans("look", content=True, answer=f"Your {word} is closed.") for word in words]


def test_an_evaluator_alone_opens_an_incident(tmp_path):
    assert get_labels(run_analyze(tmp_path, make_ticket_runs())[1], "driftprint.drift") == []
    _, events = run_analyze(
        tmp_path, make_ticket_runs(), [{"type": "contains", "name": "says_ticket", "text": "ticket"}]
    )
    [incident] = [event for event in events if event["name"] == "driftprint.drift"]
    assert "says_ticket" in incident["explanation"]


def collect_drift_labels(directory, runs):
    settings = parse_settings(directory, "evaluators: {checks: [{type: contains, text: ticket}]}")
    outcomes = offline.analyze_files(
        [write_requests(directory / "t.pb", map(make_trace_request, runs))], settings, Profiler(settings), print
    )
    return [finding.label for outcome in outcomes for finding in outcome.findings if finding.kind == "drift"]


def test_one_change_is_one_incident_however_many_signals_agree(tmp_path):
    phases = [("look save", "ticket", BASELINE_RUNS), ("look", "docket", CHANGED_RUNS), ("look save", "ticket", 200)]
    runs = [
        make_agent_spans(script, content=True, answer=f"Your {word} is closed.")
        for script, word, count in phases
        for _ in range(count)
    ]
    assert collect_drift_labels(tmp_path, runs) == ["drifted", "recovered"]


@pytest.mark.parametrize("rollout", [["new"], ["new", "old"]], ids=["at once", "canary"])
def test_a_deploy_does_not_hide_a_failing_evaluator(tmp_path, rollout):
    answers = {"old": "Your ticket is closed.", "new": "Your docket is closed."}
    runs = [
        make_agent_spans("look", content=True, model=model, answer=answers[model])
        for model in ["old"] * BASELINE_RUNS + rollout * 60
    ]
    assert collect_drift_labels(tmp_path, runs) == ["drifted"]


def test_external_evaluations_open_an_incident_and_are_not_exported_again(tmp_path):
    runs = make_ticket_runs()
    roots = [spans[-1] for spans in runs]
    results = [
        make_log_record(
            "gen_ai.evaluation.result",
            {
                "gen_ai.evaluation.name": "judge",
                "gen_ai.evaluation.score.label": "pass" if index < BASELINE_RUNS else "fail",
            },
            trace=int.from_bytes(root.trace_id, "big"),
            time=root.end_time_unix_nano,
        )
        for index, root in enumerate(roots)
    ]
    traces = write_requests(tmp_path / "traces.pb", map(make_trace_request, runs))
    logs = write_requests(tmp_path / "logs.pb", (make_logs_request([result]) for result in results))
    run_driftprint("analyze", traces, logs, "--events", tmp_path / "events.jsonl")
    events = read_events(tmp_path / "events.jsonl")
    assert (get_labels(events, "driftprint.drift"), get_labels(events, "judge")) == (["drifted"], [])


def test_the_bundle_is_part_of_the_fingerprint(tmp_path):
    def get_fingerprint(checks):
        config = write_config(tmp_path, json.dumps({"evaluators": {"checks": checks}}))
        return json.loads(run_driftprint("runs", traces, "--json", "--config", config).stdout)["fingerprint"]

    traces = write_requests(tmp_path / "traces.pb", [make_trace_request(make_agent_spans("look"))])
    assert len({get_fingerprint(checks) for checks in ([], CHECKS[:1], CHECKS[:2], CHECKS[1::-1])}) == 3


def test_serve_exports_evaluations_as_events_and_metrics_without_storing_content(tmp_path):
    scripts = {
        "quoting": "import json, sys; print(json.dumps({'score': 1, 'details': json.load(sys.stdin)}))",
        "crashing": "import sys; sys.exit(sys.stdin.read())",
        "stuck": "import time; time.sleep(3000)",
    }
    for name, source in scripts.items():
        (tmp_path / f"{name}.py").write_text(source)
    providers = [{"type": "code", "path": f"{name}.py", "timeout": 3000} for name in scripts]
    settings, file = {"evaluators": {"checks": CHECKS, "providers": providers}}, tmp_path / "events.jsonl"
    expected = {("ends_with", "pass"): 2, ("ends_with", "fail"): 1, ("quoting", "pass"): 3, ("crashing", "error"): 3}

    with ServiceProcess(tmp_path, "--events", file, settings=settings) as service:
        for spans in list(generate_tutor_runs())[BASELINE_RUNS - 2 : BASELINE_RUNS + 1]:
            service.send_grpc(make_trace_request(spans))
        wait_until(
            lambda: all(
                service.get_metric("evaluations_total", agent="tutor", evaluator=name, result=result) == count
                for (name, result), count in expected.items()
            )
        )
        wait_until(lambda: get_labels(read_events(file), "crashing") == ["crashed"] * 3)
        assert service.stop() == 0
        service.start()
        assert service.get_metric("evaluations_total", evaluator="ends_with") == 3
        assert service.get_metric("evaluations_total", evaluator="stuck", result="not_evaluated") == 3
    assert Counter(get_labels(read_events(file), "ends_with")) == {"pass": 2, "fail": 1}
    assert [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


def test_a_run_that_spans_a_crash_is_not_evaluated(tmp_path):
    first, *rest = make_agent_spans("look", content=True, answer="Moved. [DONE]")
    with ServiceProcess(tmp_path, settings={"evaluators": {"checks": CHECKS[:1]}}) as service:
        service.send_grpc(make_trace_request([first]))
        service.kill()
        service.start()
        service.send_grpc(make_trace_request(rest))
        service.send_grpc(make_trace_request(make_agent_spans("look", content=True, answer="Moved. [DONE]")))
        wait_until(lambda: service.get_metric("evaluations_total") == 2)
        for result in "pass", "not_evaluated":
            assert service.get_metric("evaluations_total", result=result) == 1
