"""Format 1 keys drift state by description and by position. The migration converts both to stable ids."""

import struct

import pytest
from msgspec import msgpack

from driftprint.detection.drift.bernoulli_cusum import BernoulliCusumBank
from driftprint.detection.drift.detector import CusumDetectorState
from driftprint.detection.drift.evaluator_monitor import EvaluatorMonitor
from driftprint.detection.drift.incident_signal import IncidentSignal
from driftprint.detection.drift.rank_cusum import SignalId
from driftprint.detection.features.binary_features import describe_feature
from driftprint.storage.migrations.format_1.records import decode_struct
from driftprint.storage.migrations.untyped import build_value


def migrate_value(value, old_type, current_type):
    return build_value(decode_struct(msgpack.encode(value), old_type), current_type)


@pytest.mark.parametrize(
    ("description", "scope"),
    [
        ("1 model call", "runs"),
        ("13 or more model calls", "runs"),
        ("empty answers", "answers"),
        ("answers of 1 sentence", "answers"),
        ("answers of 3 sentences", "answers"),
        ("answers of 7 to 10 sentences", "answers"),
        ("answers of over 20 sentences", "answers"),
        ("answers formatted as json", "answers"),
        ("refusals", "answers"),
        ("answers without the usual last word", "answers"),
        ("a without b without c", "tool\x1fa without b"),
    ],
)
def test_description_becomes_the_feature_id_that_has_it(description, scope):
    old_bank = [{scope: 9}, {description: [scope, 8, 5.0, 2.0, 4.0, 0.5]}, description, 1.5]
    bank = migrate_value(old_bank, "Suspects", BernoulliCusumBank)
    assert describe_feature(bank.max_feature) == description
    assert (bank.cusums[bank.max_feature].high_statistic, bank.scope_counts) == (5.0, {scope: 9})


def test_shingle_key_is_unchanged():
    old_signal = ["a fails", 0.1, ["failure\x1fa", "tool\x1fa"], 0, 0, False, 3, 4, 0.5]
    signal = migrate_value(old_signal, "Symptom", IncidentSignal)
    assert signal == IncidentSignal(0.1, "failure\x1fa", "tool\x1fa", None, 0, 3, 4, 0.5)


def test_evaluator_signal_matches_new_results():
    old_signal = ["evaluator x fails", 0.1, ["evaluator x fails", "results of x"], 0, 0, True, 3, 4, 0.0]
    signal = migrate_value(old_signal, "Symptom", IncidentSignal)
    score, _ = EvaluatorMonitor(90, 10).update("x", False, 0, b"")
    assert (signal.is_evaluator, signal.is_present(score)) == (True, True)


def test_signal_index_becomes_signal_id():
    signal = migrate_value(["unusually short answers", 0.1, None, 6, 4, False, 3, 4, 0.0], "Symptom", IncidentSignal)
    assert (signal.signal_id, signal.min_rank) == (SignalId.ANSWER_TOKENS_LOW, 4)
    calibrations = [[[], [], index] for index in range(11)]
    statistics = struct.pack("<66f", *[0] * 37, 2.5, *[0] * 28)
    state = migrate_value([calibrations, statistics, [{}, {}, None, 0.0], 0.0], "DetectorState", CusumDetectorState)
    assert state.cusum_statistics == {SignalId.ANSWER_TOKENS_LOW: [0, 2.5, 0, 0, 0, 0]}
    assert state.calibrations[SignalId.ANSWER_TOKENS_LOW].run_count == 6
