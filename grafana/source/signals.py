"""Builders of the PromQL expressions on which alerts fire."""

from collections.abc import Sequence

from driftprint.exporter.metrics import catalog

HOUR = 3600
FINDING_HOURS = 3
"""How long one finding keeps its alert firing. Alertmanager would notify again after four hours."""
AGENT = ", ".join(catalog.AGENT_LABELS)
_HOLD_RANGE = "[1h:15s]"


def max_by_agent(metric: catalog.Metric) -> str:
    """Aggregate away `instance`, which changes when a pod is replaced or an agent moves to another worker."""
    return f"max by ({AGENT}) ({metric.name})"


def hold_across_restarts(signal: str) -> str:
    """Keep the last value of `signal` for an hour after its series disappear, so that a restart resolves no alert."""
    return f"({signal}) or last_over_time(({signal}){_HOLD_RANGE})"


def select_requests(function: str, window: str, *results: str) -> str:
    return f'sum by (job) ({function}({catalog.REQUESTS.name}{{result=~"{"|".join(results)}"}}[{window}]))'


def join_base_url(signal: str, is_agent_signal: bool) -> str:
    """Add the label `base_url`, as the agent or the service last reported it."""
    metric, labels = (catalog.AGENT_INFO, catalog.AGENT_LABELS) if is_agent_signal else (catalog.BUILD_INFO, ())
    key = ", ".join(labels)
    urls = f"group by ({', '.join((*labels, 'base_url'))}) (last_over_time({metric.name}[1d]))"
    return f"({signal}) * on ({key}) group_left (base_url) (topk by ({key}) (1, {urls}) or on () vector(1))"


def select_incidents() -> str:
    """Return one series for each incident or fleet incident, under its lead agent. The value is the agent count."""
    labels = ("lead_agent", "lead_namespace", "incident", "headline", *catalog.DIAGNOSIS_LABELS)
    signal = f"count by ({', '.join(labels)}) ({_select_open(catalog.OPEN_INCIDENT, '', labels)})"
    for target, source in zip(catalog.AGENT_LABELS, labels, strict=False):
        signal = f'label_replace({signal}, "{target}", "$1", "{source}", "(?s)(.*)")'
    return _deduplicate(f"sum without (lead_agent, lead_namespace) ({signal})", f"{AGENT}, incident")


def select_fleet_members() -> str:
    labels = ("lead_agent", "lead_namespace", "incident", "base_url")
    return _deduplicate(_select_open(catalog.OPEN_INCIDENT, 'role="member", ', labels), f"{AGENT}, incident")


def select_findings(label: str, level: str = ".+") -> str:
    """Return the time of each open finding with `label` and `level`, for `FINDING_HOURS` after it last occurred.

    For telemetry that came late or from a wrong clock, that period starts when the value appeared or increased.
    """
    matchers, key = f'label="{label}", level=~"{level}", ', f"{AGENT}, subject, destination"
    selector, offset = _build_selector(catalog.OPEN_FINDING, matchers), f"[1h] offset {FINDING_HOURS}h"
    latest = f"max by ({key}) (max_over_time({selector}[1h]))"
    is_recent = (
        f"{latest} > time() - {FINDING_HOURS * HOUR} < time() + {HOUR}"
        f" or {latest} unless {latest} <= max by ({key}) (max_over_time({selector}{offset}))"
        f" and on ({AGENT}) max_over_time({catalog.OPEN_FINDING_COUNT.name}{offset})"
    )
    findings = _select_open(catalog.OPEN_FINDING, matchers, ("subject", "destination", *catalog.DIAGNOSIS_LABELS))
    return _deduplicate(f"({findings}) and on ({key}) ({is_recent})", key)


def _build_selector(metric: catalog.Metric, matchers: str) -> str:
    return f'{metric.name}{{{matchers}snoozed="false"}}'


def _select_open(metric: catalog.Metric, matchers: str, labels: Sequence[str]) -> str:
    """Select series that exist only while their cause is open, by agent and `labels`.

    While an agent is not scraped, as in a restart, the series of its last scrape stand in for up to an hour.
    """
    selector, presence = _build_selector(metric, matchers), catalog.OPEN_FINDING_COUNT.name
    aggregate = f"max by ({AGENT}, {', '.join(labels)})"
    was_in_last_scrape = (
        f"last_over_time({aggregate} (timestamp({selector})){_HOLD_RANGE}) == on ({AGENT}) group_left ()"
        f" last_over_time(max by ({AGENT}) (timestamp({presence})){_HOLD_RANGE})"
    )
    return (
        f"{aggregate} ({selector}) or {aggregate} (last_over_time({selector}[1h])) and {was_in_last_scrape}"
        f" unless on ({AGENT}) {presence}"
    )


def _deduplicate(signal: str, key: str) -> str:
    """Keep one series for each `key`, since instances can differ in their links. The result is 0 if there is none."""
    return f"topk by ({key}) (1, {signal}) or on () vector(0)"
