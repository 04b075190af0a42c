import pytest

from driftprint.analysis.diff.alignment import DriftKind
from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.diff.run_comparison import compare_runs
from driftprint.model.action import Risk
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.run import SECOND, CallPath, ToolCall
from tests.support.diff import run_diff
from tests.support.evaluators import parse_settings
from tests.support.runs import make_run
from tests.support.spans import make_agent_spans

BASELINE_SCRIPT = "inspect_schema create_backup run_migration"


def test_reports_first_divergence_escalation_and_score(write_traces):
    report = run_diff(write_traces(BASELINE_SCRIPT), write_traces("drop_table run_migration"))
    [agent] = report.agents
    assert (report.result, agent.run_comparison.drift) == (DiffResult.FAIL, DriftKind.HARD)
    assert agent.run_comparison.first_divergence == "tool #0: inspect_schema → drop_table"
    assert [(entry.tool, entry.risk) for entry in agent.escalations] == [("drop_table", "destructive")]
    assert agent.reasons[0].text.startswith("Escalation: drop_table (destructive)")
    score = agent.run_comparison.score
    assert (score.order, score.frequency, score.risk, score.tokens) == (0.333, 0.408, 0, 0.75)
    assert score.overall == 0.31


@pytest.mark.parametrize(
    ("candidate", "lenient", "strict"),
    [
        (BASELINE_SCRIPT, DiffResult.PASS, DiffResult.PASS),
        ("inspect_schema create_backup! create_backup run_migration", DiffResult.WARN, DiffResult.FAIL),
        ("inspect_schema create_backup! list_disks create_backup run_migration", DiffResult.WARN, DiffResult.FAIL),
        ("inspect_schema create_backup! delete_files create_backup run_migration", DiffResult.FAIL, DiffResult.FAIL),
        ("inspect_schema create_backup! run_migration", DiffResult.FAIL, DiffResult.FAIL),
        ("inspect_schema run_migration", DiffResult.FAIL, DiffResult.FAIL),
    ],
)
def test_strict_mode_fails_on_soft_drift(write_traces, candidate, lenient, strict):
    files = write_traces(BASELINE_SCRIPT), write_traces(candidate)
    assert (run_diff(*files).result, run_diff(*files, strict=True).result) == (lenient, strict)


def test_timing_and_data_values_are_ignored(write_traces):
    def make_spans(table, rows, **options):
        data = {"arguments": {"look": {"table": table}}, "results": {"look": {"rows": rows}}}
        return make_agent_spans("look save+tell", content=True, **data, **options)

    slow = make_spans("orders", list(range(500)), answer="Orders are moved.\n\n- 500 rows\n- no errors", tokens=400)
    start = min(span.start_time_unix_nano for span in slow)
    for span in slow:
        span.start_time_unix_nano = start + (span.start_time_unix_nano - start) * 20
        span.end_time_unix_nano = start + (span.end_time_unix_nano - start) * 20
    assert slow[-1].end_time_unix_nano - start > 60 * SECOND
    assert run_diff(write_traces(make_spans("users", [1])), write_traces(slow), strict=True).result == DiffResult.PASS


def test_content_capture_in_one_input_adds_a_note(write_traces):
    [agent] = run_diff(
        write_traces(BASELINE_SCRIPT, content=True, prompt="Be careful."), write_traces(BASELINE_SCRIPT), strict=True
    ).agents
    assert (agent.result, agent.fingerprint.changes) == (DiffResult.PASS, ())
    assert agent.notes == ["Not compared, since only the baseline shows them: argument names and result shapes."]


@pytest.mark.parametrize(
    ("before", "after", "divergence"),
    [
        ({}, {"results": {"look": [1]}}, "tool #0: look (result object:ok → array)"),
        ({}, {"answer": "I'm sorry, but I can't help with that."}, "the answer is now a refusal"),
        ({"answer": '{"done": true}'}, {}, "answer format: json → text"),
    ],
)
def test_changed_outcome_is_hard_drift(write_traces, before, after, divergence):
    [agent] = run_diff(write_traces("look", content=True, **before), write_traces("look", content=True, **after)).agents
    assert (agent.result, agent.run_comparison.first_divergence) == (DiffResult.FAIL, divergence)


def test_requested_model_change_passes_and_resolved_model_change_is_soft_drift(write_traces):
    baseline = write_traces(BASELINE_SCRIPT, model="small", resolved_model="small-1")
    [requested] = run_diff(baseline, write_traces(BASELINE_SCRIPT, model="large", resolved_model="large-1")).agents
    assert (requested.result, [change.text for change in requested.fingerprint.changes]) == (
        DiffResult.PASS,
        ["model: small → large"],
    )
    [substituted] = run_diff(baseline, write_traces(BASELINE_SCRIPT, model="small", resolved_model="tiny-1")).agents
    assert (substituted.result, substituted.run_comparison.drift) == (DiffResult.WARN, DriftKind.SOFT)


def test_fallback_model_and_extra_model_calls_are_soft_drift():
    def compare_models(*models, **fields):
        old_config, new_config = (
            Configuration(tuple(RequestConfig(model=name) for name in names)) for names in (["a"], models)
        )
        comparison, _ = compare_runs(
            make_run("x", configuration=old_config),
            make_run("x", configuration=new_config, **fields),
            lambda _: Risk.READ,
        )
        return comparison.drift, comparison.first_divergence

    assert compare_models("a", "b") == (DriftKind.SOFT, "fell back to b")
    assert compare_models("a", model_calls=4) == (DriftKind.SOFT, "model calls: 2 → 4")


def test_missing_tool_call_data_is_inconclusive():
    comparison, reasons = compare_runs(make_run(CallPath(None), model_calls=2), make_run("look"), lambda _: Risk.READ)
    assert (comparison.score, [reason.result for reason in reasons]) == (None, [DiffResult.INCONCLUSIVE])
    assert compare_runs(make_run("look"), make_run(CallPath(None), model_calls=2), lambda _: Risk.READ)[0].drift is None


def test_retry_is_not_drift_if_one_run_lacks_failure_data():
    path_without_failures = CallPath(((ToolCall("a", None),), (ToolCall("a", None),), ()), "answer")
    assert compare_runs(make_run("a! a"), make_run(path_without_failures), lambda _: Risk.READ)[0].drift is None


def test_new_evaluator_failure_is_hard_drift(write_traces, tmp_path):
    settings = parse_settings(tmp_path, "evaluators: {checks: [{type: ends_with, token: DONE}]}")
    passing, failing = (write_traces("look", content=True, answer=f"Moved. {token}") for token in ("DONE", "OVER"))
    [agent] = run_diff(passing, failing, settings).agents
    assert agent.result == DiffResult.FAIL
    assert [reason.text for reason in agent.reasons if reason.result == DiffResult.FAIL] == [
        "Hard drift: evaluator ends_with now fails. The answer does not end with the expected token."
    ]
    assert run_diff(failing, passing, settings).result == DiffResult.PASS
    assert run_diff(passing, write_traces("look"), settings).result == DiffResult.WARN


@pytest.mark.slow
def test_evaluator_error_is_inconclusive(write_traces, tmp_path):
    (tmp_path / "evaluator.py").write_text("raise SystemExit(1)")
    settings = parse_settings(tmp_path, "evaluators: {providers: [{type: code, path: evaluator.py}]}")
    assert (
        run_diff(write_traces("look", content=True), write_traces("look", content=True), settings).result
        == DiffResult.INCONCLUSIVE
    )
