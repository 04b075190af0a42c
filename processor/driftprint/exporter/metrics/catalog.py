"""The declaration of every metric, shared by the exposition, the reference page, the dashboards and the alerts."""

from dataclasses import dataclass
from typing import Literal

AGENT_LABELS = ("agent", "agent_namespace")
"""Not `namespace`, which Kubernetes service discovery sets on every scraped series."""
DIAGNOSIS_LABELS = ("diagnosis", "base_url", "page_path", "run_path", "trace_url")
"""The labels from which alerts build their annotations."""


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...]
    """An agent metric has `AGENT_LABELS` in addition."""


MetricSample = tuple[Metric, tuple[str, ...], float, bytes | None]
"""A metric, its label values, its value and the trace id of its exemplar."""

AGENT_METRICS: list[Metric] = []
SERVICE_METRICS: list[Metric] = []


def _declare_metric(
    group: list[Metric], name: str, help_text: str, labels: tuple[str, ...], histogram: bool = False
) -> Metric:
    kind: Literal["counter", "gauge"] = "counter" if name.endswith("_total") else "gauge"
    group.append(Metric(f"driftprint_{name}", "histogram" if histogram else kind, help_text, labels))
    return group[-1]


def _declare_agent_metric(name: str, help_text: str, *labels: str) -> Metric:
    return _declare_metric(AGENT_METRICS, name, help_text, labels)


def _declare_service_metric(name: str, help_text: str, *labels: str, histogram: bool = False) -> Metric:
    return _declare_metric(SERVICE_METRICS, name, help_text, labels, histogram)


AGENT_INFO = _declare_agent_metric(
    "agent_info",
    "Always 1. `fingerprint` and `health` are those of the primary profile.",
    "agent_service",
    "fingerprint",
    "health",
    "base_url",
)
RUNS = _declare_agent_metric("runs_total", "Finished runs. The exemplar is the latest.")
OUTLIERS = _declare_agent_metric("outliers_total", "Runs unlike every established mode. The exemplar is the latest.")
LATE_RUNS = _declare_agent_metric("late_runs_total", "Runs that arrived too far out of order to be scored.")
LAST_RUN = _declare_agent_metric("last_run_timestamp_seconds", "When the latest run ended.")
LONGEST_PAUSE = _declare_agent_metric(
    "longest_pause_seconds", "The longest gap between two runs. It decays with a half-life of two weeks."
)

DRIFT_ACTIVE = _declare_agent_metric("drift_active", "1 while an incident is open.")
OPEN_INCIDENT = _declare_agent_metric(
    "open_incident_info",
    "1 for each open incident. A `member` of a fleet incident has the labels of its `lead`.",
    *("role", "lead_agent", "lead_namespace", "incident", "headline", "snoozed", *DIAGNOSIS_LABELS),
)
DRIFT_EVIDENCE = _declare_agent_metric(
    "drift_evidence_ratio", "The drift statistic, as a fraction of the incident threshold."
)
DRIFT_EFFECT = _declare_agent_metric(
    "drift_effect_ratio", "The open incident's size, from 0 (no run differs) to 1 (all do)."
)
BASELINE_RUNS = _declare_agent_metric("baseline_runs", "Runs in the baseline. Verdicts start at 20.")

FINDINGS = _declare_agent_metric(
    "findings_total",
    "Findings, named as in events. The exemplar is the run that triggered the latest.",
    "kind",
    "label",
)
LAST_FINDING = _declare_agent_metric(
    "last_finding_timestamp_seconds",
    "When the latest such finding happened, or 0, and the tool or model that it was about.",
    "kind",
    "label",
    "level",
    "subject",
)

OPEN_FINDING = _declare_agent_metric(
    "open_finding_timestamp_seconds",
    "When a finding that awaits a decision last occurred. The series ends with the decision.",
    *("label", "level", "subject", "destination", "snoozed", *DIAGNOSIS_LABELS),
)
OPEN_FINDING_COUNT = _declare_agent_metric("open_findings", "Findings that await a decision.")

SEGMENT_SHARE = _declare_agent_metric("segment_share_ratio", "The segment's share of recent runs.", "segment")
SEGMENT_EVIDENCE = _declare_agent_metric(
    "segment_drift_evidence_ratio", "The segment's drift statistic, as a fraction of its threshold.", "segment"
)
SEGMENT_DRIFT_ACTIVE = _declare_agent_metric("segment_drift_active", "1 while the segment is drifted.", "segment")

SCORED_RUNS = _declare_agent_metric("scored_runs", "How many recent runs the scores and mode shares describe.")
STABILITY = _declare_agent_metric(
    "stability_ratio", "The largest mode's share of runs, or the joint share of the expected modes."
)
OUTLIER_RATE = _declare_agent_metric("outlier_ratio", "The share of recent runs that are outliers.")
PREDICTABILITY = _declare_agent_metric("predictability_ratio", "1 minus the outlier rate.")
UNCERTAINTY = _declare_agent_metric("uncertainty_ratio", "1 minus stability.")
MODES = _declare_agent_metric("modes", "Established modes.")
CONFIDENCE = _declare_agent_metric("confidence_level", "Confidence in the scores: 0 low, 1 medium, 2 high.")
GATE = _declare_agent_metric("gate_status", "The readiness gate: 0 no verdict, 1 fail, 2 warn, 3 pass.")
MODE_SHARE = _declare_agent_metric(
    "mode_share_ratio", "Recent runs in each of the largest modes. The mode `other` holds the rest.", "mode_id", "mode"
)

MODEL_CALLS = _declare_agent_metric("model_calls_total", "Model calls.")
TOKENS = _declare_agent_metric("tokens_total", "Tokens, by `input` or `output`.", "direction")
REASONING_TOKENS = _declare_agent_metric("reasoning_tokens_total", "The output tokens that were spent on reasoning.")
RUN_TIME = _declare_agent_metric("run_duration_seconds_total", "The summed duration of finished runs.")
TOOL_CALLS = _declare_agent_metric("tool_calls_total", "Calls of each of the most used tools.", "tool", "risk")
TOOL_FAILURES = _declare_agent_metric(
    "tool_failures_total", "Failed calls of each of the most used tools.", "tool", "risk"
)
ACTION_CALLS = _declare_agent_metric(
    "action_calls_total", "Tool calls that perform each of the most used actions.", "tool", "action", "risk"
)
EVALUATIONS = _declare_agent_metric(
    "evaluations_total", "Evaluator results: `pass`, `fail`, `not_evaluated` or `error`.", "evaluator", "result"
)

VENDOR_CALLS = _declare_agent_metric(
    "vendor_calls_total", "Model calls by recently seen `model`, `fingerprint` or `server`.", "kind", "observed"
)
VENDOR_FIRST_SEEN = _declare_agent_metric(
    "vendor_first_seen_timestamp_seconds", "When the agent first observed it.", "kind", "observed"
)

BUILD_INFO = _declare_service_metric(
    "build_info", "Always 1. `base_url` is the setting `pages.url`.", "version", "base_url"
)
REQUESTS = _declare_service_metric("requests_total", "OTLP requests, by response.", "signal", "result")
REQUEST_TIME = _declare_service_metric(
    "request_duration_seconds", "Time from a request's arrival to its response.", histogram=True
)
SPANS = _declare_service_metric("spans_total", "Spans received, by outcome.", "result")
SPANS_DROPPED = _declare_service_metric(
    "spans_dropped_total", "Analyzed spans that are part of no run. `late` includes resends.", "reason"
)
FORWARDS = _declare_service_metric("forwards_total", "Requests forwarded to the next hop, by its response.", "result")
EVENTS = _declare_service_metric(
    "events_total", "Events that left the outbox. `unwanted`: the next hop does not accept logs.", "result"
)
EVENTS_PENDING = _declare_service_metric("events_pending", "Evaluation events waiting in the outbox.")
OLDEST_EVENT = _declare_service_metric(
    "oldest_pending_event_timestamp_seconds", "When the oldest pending event was enqueued, or 0."
)
OPEN_RUNS = _declare_service_metric("open_runs", "Runs that still wait for spans.")
BACKLOG = _declare_service_metric("backlog_bytes", "Telemetry that was received and is not yet analyzed.")
DATA_SIZE = _declare_service_metric("data_directory_bytes", "The size of the data directory.")
LAST_CHECKPOINT = _declare_service_metric("last_checkpoint_timestamp_seconds", "When state was last saved, or 0.")
LIMITS_REACHED = _declare_service_metric("limits_reached_total", "How often each of the `limits` was reached.", "limit")
ERRORS = _declare_service_metric("errors_total", "Unexpected, recoverable errors. The log has the cause.", "stage")
SERIES_OMITTED = _declare_service_metric(
    "series_omitted_total", "Series omitted by the per-agent limits, summed over scrapes."
)
