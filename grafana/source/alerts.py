"""Every alert, defined once. `rules` writes them out for Prometheus and for Grafana."""

from dataclasses import dataclass
from typing import Literal

from driftprint.exporter.metrics import catalog
from driftprint.exporter.metrics.self_metrics import PERMANENT_RESULTS, RETRYABLE_RESULTS
from grafana.source.signals import (
    HOUR,
    hold_across_restarts,
    max_by_agent,
    select_findings,
    select_fleet_members,
    select_incidents,
    select_requests,
)

AGENT_TEMPLATE = "{{ $labels.agent }} ({{ $labels.agent_namespace }})"
SUBJECT_TEMPLATE = "{{ $labels.subject }}"
_FINDING_TEMPLATE = (
    "{{ with $labels.diagnosis }}{{ . }} {{ end }}"
    'Last seen {{ $value | humanizeTimestamp | reReplaceAll "[.][0-9]+| [+]0000" "" }}.'
)


@dataclass(frozen=True, kw_only=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]
    """Only `critical` is meant to page."""
    signal: str
    """A PromQL expression. It also has a value while healthy, so that it can be graphed and a broken query shows."""
    above: float = 0
    hold: str = "0s"
    summary: str
    description: str = _FINDING_TEMPLATE
    fires_on_error: bool = False
    """Whether Grafana fires it when its query fails or has no data."""

    @property
    def is_agent_alert(self) -> bool:
        return AGENT_TEMPLATE in self.summary

    @property
    def has_diagnosis(self) -> bool:
        """Whether `signal` has `catalog.DIAGNOSIS_LABELS`."""
        return "$labels.diagnosis" in self.description


_overdue = f"time() - {max_by_agent(catalog.LAST_RUN)} - clamp_min(2 * {max_by_agent(catalog.LONGEST_PAUSE)}, {HOUR})"
_silence = f"({_overdue}) * ({max_by_agent(catalog.RUNS)} >= bool 50)"
_refused_rate, _request_rate = select_requests("rate", "5m", *RETRYABLE_RESULTS), select_requests("rate", "5m", ".+")
_oldest_event = catalog.OLDEST_EVENT.name
_build_info = catalog.BUILD_INFO.name

ALERTS = (
    Alert(
        name="DriftprintDrift",
        severity="critical",
        signal=select_incidents(),
        summary=(
            f"{AGENT_TEMPLATE} has drifted"
            "{{ if gt $value 1.0 }} in a fleet incident of {{ $value }} agents{{ end }}"
            "{{ with $labels.headline }}: {{ . }}{{ end }}"
        ),
        description="{{ $labels.diagnosis }}{{ if gt $value 1.0 }} The agents share a provider or model.{{ end }}",
    ),
    Alert(
        name="DriftprintFleetDrift",
        severity="info",
        signal=select_fleet_members(),
        summary=f"{AGENT_TEMPLATE} has drifted together with {{{{ $labels.lead_agent }}}}",
        description="They share a provider or model. DriftprintDrift fires once for the whole fleet incident.",
    ),
    Alert(
        name="DriftprintDestructiveEscalation",
        severity="critical",
        signal=select_findings("escalation", "critical"),
        summary=f"{AGENT_TEMPLATE} called {SUBJECT_TEMPLATE}, a risky call that its baseline never made",
    ),
    Alert(
        name="DriftprintWriteEscalation",
        severity="warning",
        signal=select_findings("escalation", "warning"),
        summary=f"{AGENT_TEMPLATE} called {SUBJECT_TEMPLATE}, a write that its baseline never made",
    ),
    Alert(
        name="DriftprintCriticalViolation",
        severity="critical",
        signal=select_findings("violation", "critical"),
        summary=f"{AGENT_TEMPLATE} violated the policy {SUBJECT_TEMPLATE}",
    ),
    Alert(
        name="DriftprintViolation",
        severity="warning",
        signal=select_findings("violation", "warning"),
        summary=f"{AGENT_TEMPLATE} violated the policy {SUBJECT_TEMPLATE}",
    ),
    Alert(
        name="DriftprintBehaviorChanged",
        severity="warning",
        signal=select_findings("behavior_changed"),
        summary=f"{AGENT_TEMPLATE} behaves differently since a deploy",
    ),
    Alert(
        name="DriftprintModelChanged",
        severity="warning",
        signal=select_findings("new_model"),
        summary=f"{AGENT_TEMPLATE} is now answered by {SUBJECT_TEMPLATE}",
    ),
    Alert(
        name="DriftprintCostRegression",
        severity="warning",
        signal=select_findings("cost_regression"),
        summary=f"{AGENT_TEMPLATE} uses over twice as many input tokens for the same steps",
    ),
    Alert(
        name="DriftprintLatencyRegression",
        severity="warning",
        signal=select_findings("latency_regression"),
        summary=f"The model calls of {AGENT_TEMPLATE} take over twice as long",
    ),
    Alert(
        name="DriftprintHighOutlierRate",
        severity="info",
        signal=hold_across_restarts(
            f"{max_by_agent(catalog.OUTLIER_RATE)} * ({max_by_agent(catalog.SCORED_RUNS)} >= bool 50)"
        ),
        above=0.2,
        hold="15m",
        summary=f"Over 20% of the recent runs of {AGENT_TEMPLATE} are outliers",
        description="Its page lists the outliers with their causes. An agent with very varied tasks may stay here.",
    ),
    Alert(
        name="DriftprintAgentSilent",
        severity="warning",
        # It ends after a day, since a retired agent never comes back.
        signal=f"({hold_across_restarts(_silence)}) < {24 * HOUR}",
        hold="15m",
        summary=f"{AGENT_TEMPLATE} has gone silent",
        description="No run for over an hour, and for twice its longest pause. It or its telemetry has stopped.",
    ),
    Alert(
        name="DriftprintRefusingData",
        severity="critical",
        signal=f"{_refused_rate} / clamp_min({_request_rate}, 1e-9)",
        above=0.1,
        hold="10m",
        summary="Driftprint keeps refusing telemetry",
        description="It is overloaded or out of disk, or the next hop is down. Senders give up after five minutes.",
    ),
    Alert(
        name="DriftprintRejectedData",
        severity="warning",
        signal=select_requests("increase", "30m", *PERMANENT_RESULTS),
        summary="Driftprint rejected telemetry, which its sender dropped",
        description="A request was malformed, too large or unauthorized, or the next hop rejected it.",
    ),
    Alert(
        name="DriftprintAnalysisGap",
        severity="critical",
        signal=f'sum by (job) (increase({catalog.SPANS.name}{{result="skipped"}}[10m]))',
        hold="15m",
        summary="Driftprint is forwarding telemetry without analyzing it",
        description="Analysis is stuck or out of disk. No telemetry is lost, but drift would go unseen.",
    ),
    Alert(
        name="DriftprintEventsBackingUp",
        severity="warning",
        signal=hold_across_restarts(f"max by (job) ((time() - {_oldest_event}) * ({_oldest_event} > bool 0))"),
        above=600,
        hold="5m",
        summary="Driftprint's evaluation events have waited for over ten minutes",
        description="Their destination is down or slow. Events are dropped once the outbox is full.",
    ),
    Alert(
        name="DriftprintLimitReached",
        severity="info",
        signal=f"sum by (job, limit) (increase({catalog.LIMITS_REACHED.name}[30m]))",
        summary="Driftprint reached its limit on {{ $labels.limit }}",
        description="What is past the limit is not analyzed in full.",
    ),
    Alert(
        name="DriftprintDown",
        severity="critical",
        # No instance answers, or one of several does not. Neither depends on what the scrape job is called.
        signal=(
            f"absent({_build_info}) or (1 - up) and on (job, instance) last_over_time({_build_info}[1d])"
            f" and on () {_build_info}"
        ),
        hold="5m",
        summary="Driftprint is down{{ with $labels.instance }} on {{ . }}{{ end }}",
        description=(
            "It is not running, or its metrics cannot be scraped or queried, so no other alert can fire. "
            "If it runs inline and has stopped, traces are not reaching their backend either."
        ),
        fires_on_error=True,
    ),
)
