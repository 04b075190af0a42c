from driftprint.analysis.diff.results import DiffResult
from tests.support.diff import run_diff


def test_unreadable_record_is_a_warning_and_inconclusive_in_strict_mode(write_traces):
    baseline, candidate = write_traces("look"), write_traces("look", "drop_table")
    candidate.write_bytes(candidate.read_bytes()[:-40])
    report = run_diff(baseline, candidate)
    assert (report.result, len(report.read_errors)) == (DiffResult.WARN, 1)
    assert run_diff(baseline, candidate, strict=True).result == DiffResult.INCONCLUSIVE
