"""Searches, filters and sorts the agents of a fleet."""

from collections.abc import Callable, Iterable
from typing import Any

from driftprint.analysis.agent_status import SILENT_LABEL, WARNING_LABEL, AgentStatus, get_agent_status, sort_by_urgency
from driftprint.model.views import AgentView

NEEDS_ATTENTION = "attention"
STATUS_FILTERS = (NEEDS_ATTENTION, *AgentStatus, WARNING_LABEL, SILENT_LABEL)
_SORT_KEYS: dict[str, Callable[[AgentView], Any]] = {
    "name": lambda view: (view.agent.name.casefold(), view.agent.namespace),
    "evidence": lambda view: get_evidence(view),
    "outliers": lambda view: view.profile.scores.outlier_rate,
    "runs": lambda view: view.totals.runs,
    "last_run": lambda view: view.last_seen,
}
SORT_ORDERS = ("urgency", *(prefix + key for key in _SORT_KEYS for prefix in ("", "-")))
"""A leading `-` sorts in descending order."""


def search_agents(
    views: Iterable[AgentView],
    now: int | None,
    text: str | None = None,
    namespace: str | None = None,
    status: str | None = None,
    sort: str | None = None,
) -> list[AgentView]:
    """Each word of `text` must be part of the agent's name, or of its service, one of its tools or a vendor value."""
    words = (text or "").casefold().split()
    matches = sort_by_urgency(
        view
        for view in views
        if namespace in (None, view.agent.namespace)
        and (status is None or _has_status(view, now, status))
        and (not words or _contains_words(view, words))
    )
    if sort and (key := _SORT_KEYS.get(sort.removeprefix("-"))):
        matches.sort(key=key, reverse=sort.startswith("-"))
    return matches


def get_evidence(view: AgentView) -> float:
    """Return the evidence of drift from 0 to 1. It stays at 1 while an incident is open."""
    return 1 if view.incidents else min(view.profile.evidence, 1)


def _has_status(view: AgentView, now: int | None, status: str) -> bool:
    summary = get_agent_status(view, now)
    return summary.needs_attention if status == NEEDS_ATTENTION else summary.label == status


def _contains_words(view: AgentView, words: list[str]) -> bool:
    names = str(view.agent), view.service, *(tool.name for tool in view.tools), *(each.value for each in view.vendors)
    text = " ".join(names).casefold()
    return all(word in text for word in words)
