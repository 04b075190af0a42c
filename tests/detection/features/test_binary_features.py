"""Feature ids are stored in checkpoints, so these expected values may change only together with a migration."""

import pytest

from driftprint.detection.features.binary_features import (
    UNUSUAL_LAST_WORD,
    FeatureKind,
    describe_feature,
    get_answer_features,
    get_missing_tool_id,
    get_model_call_features,
)
from driftprint.detection.signature.shingles import make_tool_shingle
from driftprint.model.run import AnswerFeatures


def get_answer_ids(sentence_count):
    return [feature.id for feature in get_answer_features(AnswerFeatures(80, sentence_count, "json", 7, True))]


@pytest.mark.parametrize(
    ("feature_id", "expected_parts", "expected_description"),
    [
        (get_answer_ids(0)[0], ["sentences", "0", "0"], "empty answers"),
        (get_answer_ids(1)[0], ["sentences", "1", "1"], "answers of 1 sentence"),
        (get_answer_ids(8)[0], ["sentences", "7", "10"], "answers of 7 to 10 sentences"),
        (get_answer_ids(99)[0], ["sentences", "21"], "answers of over 20 sentences"),
        (get_answer_ids(1)[1], ["answer_format", "json"], "answers formatted as json"),
        (get_answer_ids(1)[2], ["refusal"], "refusals"),
        (UNUSUAL_LAST_WORD, ["unusual_last_word"], "answers without the usual last word"),
        (get_model_call_features(1)[0].id, ["single_model_call"], "1 model call"),
        (get_model_call_features(6)[-1].id, ["min_model_calls", "5"], "5 or more model calls"),
        (get_missing_tool_id(*map(make_tool_shingle, "ab")), ["missing_tool", "a", "b"], "a without b"),
        (FeatureKind.EVALUATOR_FAILURE.make_id("{x}"), ["evaluator_failure", "{x}"], "evaluator {x} fails"),
    ],
)
def test_feature_id_and_description(feature_id, expected_parts, expected_description):
    assert (feature_id.split("\x1f"), describe_feature(feature_id)) == (expected_parts, expected_description)
