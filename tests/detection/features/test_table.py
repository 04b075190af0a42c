"""The columns of the feature table reproduce the differences that findings report."""

import numpy as np
import pytest

from driftprint.detection.drift.differences import find_differences
from driftprint.detection.drift.safeguards import check_safeguards
from driftprint.detection.features.binary_features import describe_feature
from driftprint.detection.features.sample import RunSample
from driftprint.detection.features.table import FeatureTable
from driftprint.model.action import Risk
from tests.support.behavior import SyntheticAgent
from tests.support.runs import make_run


@pytest.mark.parametrize(
    "change", [{"skipped_tool": "create_backup"}, {"answer_scale": 0.3}, {"last_word": 8}, {"reasoning_tokens": 0}]
)
def test_column_reproduces_reported_difference(change):
    agent, options = SyntheticAgent(), {"task_weights": (1, 0, 0, 0), "sentence_count": 2}
    before, after = agent.generate_runs(80, **options), agent.generate_runs(80, **options, **change)
    difference = find_differences(*(list(map(RunSample.from_run, runs)) for runs in (before, after)))[0].difference
    column = FeatureTable.from_runs(before + after).get_column(difference.feature_id)
    assert describe_feature(difference.feature_id) == difference.subject
    assert (column[:80].mean(), column[80:].mean()) == pytest.approx((difference.before, difference.after), rel=0.15)


def test_safeguard_column_is_unknown_for_runs_without_the_risky_tool():
    runs = [make_run(path) for path in ("verify refund", "refund", "verify")]
    risks = {"verify": Risk.READ, "refund": Risk.WRITE}
    [result] = check_safeguards([runs[0].path] * 20, [runs[1].path] * 5, risks.__getitem__)
    np.testing.assert_equal(FeatureTable.from_runs(runs).get_column(result.difference.feature_id), [1, 0, np.nan])
