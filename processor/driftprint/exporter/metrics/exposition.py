"""Renders the response of `/metrics`.

prometheus_client renders the service's own metrics. Agent metrics are formatted here and cached per view, because
its encoders take most of a second for the tens of thousands of samples of a large fleet.
"""

import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder

from driftprint.config.pages import PageSettings
from driftprint.exporter.metrics.agents import AgentSeries
from driftprint.exporter.metrics.catalog import AGENT_LABELS, AGENT_METRICS, DIAGNOSIS_LABELS, Metric
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.run import AgentId
from driftprint.model.views import AgentView

MAX_LABEL_LENGTH, MAX_DIAGNOSIS_LABEL_LENGTH = 200, 2000
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _RenderedAgent(NamedTuple):
    view: AgentView
    is_open_metrics: bool
    snooze_count: int
    lines: dict[Metric, bytes]
    omitted: int


class MetricsExposition:
    def __init__(
        self, get_views: Callable[[], Iterable[AgentView]], metrics: SelfMetrics, pages: PageSettings | None = None
    ) -> None:
        self._pages = pages or PageSettings()
        self._get_views = get_views
        self._metrics = metrics
        self._rendered: dict[AgentId, _RenderedAgent] = {}

    def render(self, accept: str = "") -> tuple[bytes, str]:
        """Return the body and content type for an `Accept` header. Only OpenMetrics has exemplars."""
        encode, content_type = choose_encoder(accept)
        is_open_metrics = "openmetrics" in content_type
        self._rendered = {view.agent: self._render_agent(view, is_open_metrics) for view in self._get_views()}
        agents = self._rendered.values()
        self._metrics.series_omitted.inc(sum(agent.omitted for agent in agents))

        parts: list[bytes] = []
        for metric in AGENT_METRICS:
            family = metric.name.removesuffix("_total") if is_open_metrics else metric.name
            parts.append(f"# HELP {family} {metric.help}\n# TYPE {family} {metric.kind}\n".encode())
            parts += [agent.lines.get(metric, b"") for agent in agents]
        parts.append(encode(self._metrics.registry))
        return b"".join(parts), content_type

    def _render_agent(self, view: AgentView, is_open_metrics: bool) -> _RenderedAgent:
        cached, now = self._rendered.get(view.agent), time.time_ns()
        variant = is_open_metrics, sum(decision.snooze_end > now for decision in view.decisions)
        if cached and cached.view is view and (cached.is_open_metrics, cached.snooze_count) == variant:
            return cached
        agent_labels = _format_labels(AGENT_LABELS, (view.agent.name, view.agent.namespace)).removeprefix(",")
        series = AgentSeries(view, self._pages, now)
        lines: dict[Metric, str] = {}
        for metric, values, value, trace_id in series:
            labels = _format_labels(metric.labels, values) if values else ""
            exemplar = f' # {{trace_id="{trace_id.hex()}"}} 1' if trace_id and is_open_metrics else ""
            lines[metric] = f"{lines.get(metric, '')}{metric.name}{{{agent_labels}{labels}}} {value}{exemplar}\n"
        return _RenderedAgent(
            view, *variant, {metric: text.encode() for metric, text in lines.items()}, series.omitted_count
        )


@lru_cache(maxsize=16_384)
def _format_labels(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    return "".join(f',{name}="{_escape_label_value(name, value)}"' for name, value in zip(names, values, strict=True))


def _escape_label_value(name: str, text: str) -> str:
    """Escape untrusted `text`. A long value is truncated and suffixed with its hash, so that it stays unique."""
    text = text.replace("\0", r"\x00").encode(errors="backslashreplace").decode()
    max_length = MAX_DIAGNOSIS_LABEL_LENGTH if name in DIAGNOSIS_LABELS else MAX_LABEL_LENGTH
    if len(text) > max_length:
        text = f"{text[: max_length - 9]}…{blake2b(text.encode(), digest_size=4).hexdigest()}"
    return text.translate(_ESCAPES)
