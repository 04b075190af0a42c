"""Delivers the pipeline's output to the run history, events, logs and metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from driftprint.config.logs import log
from driftprint.config.root import Settings
from driftprint.exporter.events.render import render_requests
from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.findings import Outcome
from driftprint.model.run import AgentId
from driftprint.model.views import AgentView
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.server.error_isolation import isolate_errors
from driftprint.storage.database import STORAGE_ERRORS
from driftprint.storage.history.writer import HistoryWriter

CHUNK_SIZE = 250
"""Items are stored, rendered and freed in chunks that fit the CPU cache, and Kafka's default 1 MB message limit."""


class EventBatch(NamedTuple):
    body: bytes
    """A serialized `ExportLogsServiceRequest`."""
    event_count: int
    has_findings: bool


class OutcomePublisher:
    """Isolates each output, so that an error in one does not affect the others."""

    def __init__(self, settings: Settings, history: HistoryWriter, metrics: SelfMetrics, renders_events: bool) -> None:
        self._settings = settings
        self._history = history
        self._metrics = metrics
        self._renders_events = renders_events
        self.published_limits: Counter[str] = Counter()

    def publish_outcome(
        self, outcome: Outcome, is_duplicate: bool = False, backfill_horizon: int = 0
    ) -> Iterator[EventBatch]:
        """Move the verdicts of `outcome` to the history, log its findings, and yield its events.

        An outcome that `is_duplicate` was published before a crash. It goes only to the history, which deduplicates.
        Nothing up to the event time `backfill_horizon` is exported as an event.
        """
        while verdicts := outcome.verdicts[:CHUNK_SIZE]:
            del outcome.verdicts[:CHUNK_SIZE]
            with isolate_errors(self._metrics, ErrorStage.STORAGE, "history append"):
                self._history.add(verdicts)
            if not is_duplicate:
                yield from self._render_events(Outcome(verdicts), backfill_horizon)
        if is_duplicate:
            return
        for start in range(0, len(outcome.evaluations), CHUNK_SIZE):
            yield from self._render_events(
                Outcome(evaluations=outcome.evaluations[start : start + CHUNK_SIZE]), backfill_horizon
            )
        for start in range(0, len(outcome.findings), CHUNK_SIZE):
            yield from self._render_events(
                Outcome(findings=outcome.findings[start : start + CHUNK_SIZE]), backfill_horizon
            )
        for finding in outcome.findings:
            log.info("finding", kind=finding.kind, label=finding.label, agent=str(finding.agent)[:200])

    def flush_history(self) -> None:
        """Make the published verdicts durable. After one of `STORAGE_ERRORS`, the caller must retry or replay."""
        with isolate_errors(self._metrics, ErrorStage.STORAGE, "history flush", propagate=STORAGE_ERRORS):
            self._history.flush()

    def publish_limits(self, limits_reached: Counter[str]) -> None:
        """Add the increase of the cumulative `limits_reached` over `published_limits` to the metric."""
        for limit_name, increase in (limits_reached - self.published_limits).items():
            self._metrics.limits_reached.labels(limit_name).inc(increase)
        self.published_limits = limits_reached.copy()

    def publish_dropped_spans(self, assembly: AssemblyPipeline) -> None:
        for reason, span_count in assembly.pop_dropped_spans().items():
            self._metrics.spans_dropped.labels(reason).inc(span_count)

    def build_views(self, profiler: Profiler, agents: Iterable[AgentId]) -> dict[AgentId, AgentView | None]:
        """Return each agent's view, which is `None` for a deleted agent. Omit an agent whose view raises an error."""
        views = {}
        for agent in agents:
            with isolate_errors(self._metrics, ErrorStage.ANALYSIS, "agent view"):
                views[agent] = profiler.get_view(agent)
        return views

    def build_all_views(self, profiler: Profiler) -> list[AgentView]:
        return [view for view in self.build_views(profiler, profiler.agents).values() if view]

    def _render_events(self, outcome: Outcome, backfill_horizon: int) -> list[EventBatch]:
        if backfill_horizon:
            outcome = Outcome(
                [verdict for verdict in outcome.verdicts if verdict.run.end > backfill_horizon],
                [finding for finding in outcome.findings if finding.time > backfill_horizon],
                [record for record in outcome.evaluations if record.evaluation.time > backfill_horizon],
            )
        batches: list[EventBatch] = []
        if self._renders_events:
            with isolate_errors(self._metrics, ErrorStage.EVENTS, "event rendering"):
                for body, event_count in render_requests(outcome, self._settings):
                    batches.append(EventBatch(body, event_count, bool(outcome.findings)))
        return batches
