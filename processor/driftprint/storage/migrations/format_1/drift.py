"""Changes since format 1 to the stored structs of drift detection and profiles."""

import re
import struct

from driftprint.storage.migrations.untyped import Converters, Fields, Renames

RENAMES: Renames = {
    "AgentState": {"lifecycle": "profile_manager", "judged_elsewhere": "profile_by_run", "ticket": "lru_sequence"},
    "Baseline": {"first": "first_start", "last": "last_start", "latest_pick": "last_sampled_start"},
    "Case": {"symptom": "signal", "runs": "run_count", "described": "described_run_count"},
    "Conversation": {"last": "last_start", "runs": "run_count", "heard": "path_checksums"},
    "Conversations": {"held": "conversations"},
    "DetectorState": {
        "rankings": "calibrations",
        "winnings": "cusum_statistics",
        "suspects": "violation_cusums",
        "rarity": "mean_rarity",
    },
    "Evaluator": {"passed": "pass_count", "failed": "failure_count", "suspects": "cusums"},
    "LensState": {"examples": "example_values", "misses": "recent_misses", "unused": "ignored_fields"},
    "ProfileState": {
        "sum": "digest",
        "runs": "run_count",
        "blind": "lacks_tool_calls",
        "contrary_runs": "mismatch_streak",
        "watches": "monitors",
        "repertoire": "classifier",
        "lens": "projection",
    },
    "Ranking": {"edges": "quantiles", "above": "exceedance_counts", "runs": "run_count"},
    "Suspect": {
        "tick": "last_index",
        "blunt": "high_statistic",
        "blunt_loss": "high_decrement",
        "mild": "moderate_statistic",
        "mild_loss": "moderate_decrement",
    },
    "Suspects": {"clocks": "scope_counts", "held": "cusums", "leader": "max_feature"},
    "Symptom": {
        "usual": "baseline_rate",
        "subject": None,
        "rank": "min_rank",
        "evaluator": None,
        "hits": "hit_count",
        "chances": "trial_count",
        "calm": "recovery_statistic",
    },
    "ToolUse": {"known": "is_known", "calls": "call_count", "failures": "failure_count", "escalated": "escalated_at"},
    "Traffic": {"reported": "reported_tasks"},
    "Volume": {"runs_a_day": "runs_per_day", "as_of": "updated_at"},
    "WatchState": {
        "runs": "run_count",
        "case": "open_incident",
        "volume": "run_rate",
        "traffic": "mix_shift",
        "recent": "recent_samples",
        "waiting": "pending_samples",
        "news": "events",
    },
}
_SIGNAL_IDS = (
    "novelty",
    "non_read_novelty",
    "length_anomaly",
    "call_tokens_high",
    "call_tokens_low",
    "answer_tokens_high",
    "answer_tokens_low",
    "reasoning_tokens_high",
    "reasoning_tokens_low",
    "answer_characters_high",
    "answer_characters_low",
)
"""The order in which format 1 stores signals."""
_DAY = 24 * 3600 * 10**9
_SEPARATOR = "\x1f"
_FEATURE_IDS = {
    r"1 model call": ("single_model_call",),
    r"(\d+) or more model calls": ("min_model_calls", "{0}"),
    r"empty answers": ("sentences", "0", "0"),
    r"answers of (\d+) sentences?": ("sentences", "{0}", "{0}"),
    r"answers of (\d+) to (\d+) sentences": ("sentences", "{0}", "{1}"),
    r"answers of over 20 sentences": ("sentences", "21"),
    r"answers formatted as (.*)": ("answer_format", "{0}"),
    r"refusals": ("refusal",),
    r"answers without the usual last word": ("unusual_last_word",),
    r"evaluator (.*) fails": ("evaluator_failure", "{0}"),
}
"""Format 1 keys every feature other than a shingle by its description."""


def _convert_feature(name: str, scope: str) -> str:
    if scope.startswith(f"tool{_SEPARATOR}") and _SEPARATOR not in name:
        tool = scope.split(_SEPARATOR)[1]
        return _SEPARATOR.join(("missing_tool", tool, name.removeprefix(f"{tool} without ")))
    for pattern, parts in _FEATURE_IDS.items():
        if match := re.fullmatch(pattern, name, re.DOTALL):
            return _SEPARATOR.join(parts).format(*match.groups())
    return name


def _convert_scope(scope: str) -> str:
    return re.sub("^results of ", f"evaluator{_SEPARATOR}", scope)


def _convert_cusum_bank(fields: Fields) -> Fields:
    cusums = fields["cusums"]
    feature_ids = {name: _convert_feature(name, cusum["scope"]) for name, cusum in cusums.items()}
    return Fields(
        fields,
        scope_counts={_convert_scope(scope): count for scope, count in fields["scope_counts"].items()},
        cusums={
            feature_ids[name]: Fields(cusum, scope=_convert_scope(cusum["scope"])) for name, cusum in cusums.items()
        },
        max_feature=fields["max_feature"] and feature_ids[fields["max_feature"]],
    )


def _convert_detector(fields: Fields) -> Fields:
    """Key the calibrations and the packed statistics by signal id. Either may be empty."""
    rows = map(list, struct.iter_unpack("<6f", fields["cusum_statistics"]))
    return Fields(
        fields,
        calibrations=dict(zip(_SIGNAL_IDS, fields["calibrations"], strict=False)),
        cusum_statistics={signal_id: row for signal_id, row in zip(_SIGNAL_IDS, rows, strict=False) if any(row)},
    )


def _convert_incident_signal(fields: Fields) -> Fields:
    feature, signal_index = fields.pop("habit"), fields.pop("signal")
    if feature is None:
        return Fields(fields, signal_id=_SIGNAL_IDS[signal_index])
    return Fields(fields, feature_id=_convert_feature(*feature), scope=_convert_scope(feature[1]))


def _convert_agent(fields: Fields) -> Fields:
    """Move the event times into their tracker, and discard an idle time that a wrong timestamp caused."""
    last_seen, idle_time = fields.pop("last_seen"), (fields["totals"] or {}).get("max_idle_time", 0)
    event_time = Fields(last_seen=last_seen, watermark=max(0, last_seen - _DAY))
    return Fields(fields, event_time=Fields(event_time, max_idle_time=idle_time if idle_time <= 62 * _DAY else 0))


def _convert_totals(fields: Fields) -> Fields:
    """Split the keys of the form `kind/label/severity`, and open the findings that no baseline change follows."""
    for name in "findings", "last_findings":
        fields[name] = {tuple(key.split("/")): value for key, value in fields[name].items()}
    findings = sorted(fields["last_findings"].items(), key=lambda item: item[1]["time"])
    resolved_at = max((last["time"] for (kind, *_), last in findings if kind == "baseline"), default=0)
    recovered_at = max((last["time"] for (_, label, _), last in findings if label == "recovered"), default=0)
    fields["open_findings"] = tuple(
        Fields(last, label=label, severity=severity)
        for (_, label, severity), last in findings
        if label in ("escalation", "behavior_changed", "new_model")
        and last["time"] > max(resolved_at, recovered_at if label == "behavior_changed" else 0)
    )
    return fields


def _convert_projection(fields: Fields) -> Fields:
    """Record that the baseline has no actions for any of its tools."""
    examples = fields.get("example_values", {})
    return Fields(fields, example_values=examples | {("actions", tool): None for _, tool in examples if tool})


CONVERTERS: Converters = {
    "LensState": _convert_projection,
    "AgentState": _convert_agent,
    "Totals": _convert_totals,
    "DetectorState": _convert_detector,
    "Suspects": _convert_cusum_bank,
    "Symptom": _convert_incident_signal,
}
