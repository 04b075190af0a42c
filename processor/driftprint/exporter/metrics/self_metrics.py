"""The service's own counters and gauges. They are thread-safe."""

from collections.abc import Iterable
from importlib.metadata import version
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from driftprint.config.limits import Limits
from driftprint.exporter.metrics import catalog
from driftprint.exporter.metrics.catalog import Metric
from driftprint.exporter.metrics.labels import ErrorStage, EventResult, ForwardResult, SpanResult
from driftprint.pipeline.assembly.stage_output import DropReason
from driftprint.translator.otlp.export_error import RequestResult
from driftprint.translator.otlp.signal import Signal

RETRYABLE_RESULTS = (RequestResult.OVERLOADED, RequestResult.DISK_FULL, RequestResult.NEXT_HOP_UNAVAILABLE)
PERMANENT_RESULTS = (
    RequestResult.INVALID,
    RequestResult.TOO_LARGE,
    RequestResult.UNAUTHORIZED,
    RequestResult.NEXT_HOP_REJECTED,
)

KNOWN_LABEL_VALUES: dict[Metric, tuple[Iterable[str], ...]] = {
    catalog.REQUESTS: (Signal, RequestResult),
    catalog.SPANS: (SpanResult,),
    catalog.SPANS_DROPPED: (DropReason,),
    catalog.FORWARDS: (ForwardResult,),
    catalog.EVENTS: (EventResult,),
    catalog.LIMITS_REACHED: ((*Limits.__struct_fields__, "nesting", "empty_records", "record_bytes"),),
    catalog.ERRORS: (ErrorStage,),
}
"""The values of each label. Their series are initialized to 0, so that `increase` sees the first increment."""


class SelfMetrics:
    def __init__(self, base_url: str = "") -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="driftprint", registry=self.registry)
        self._create_gauge(catalog.BUILD_INFO).labels(version("driftprint"), base_url).set(1)

        self.requests = self._create_counter(catalog.REQUESTS)
        self.request_time = Histogram(
            catalog.REQUEST_TIME.name,
            catalog.REQUEST_TIME.help,
            buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10),
            registry=self.registry,
        )
        self.spans = self._create_counter(catalog.SPANS)
        self.spans_dropped = self._create_counter(catalog.SPANS_DROPPED)
        self.forwards = self._create_counter(catalog.FORWARDS)
        self.events = self._create_counter(catalog.EVENTS)
        self.events_pending = self._create_gauge(catalog.EVENTS_PENDING)
        self.oldest_event = self._create_gauge(catalog.OLDEST_EVENT)
        self.open_runs = self._create_gauge(catalog.OPEN_RUNS)
        self.backlog = self._create_gauge(catalog.BACKLOG)
        self.data_size = self._create_gauge(catalog.DATA_SIZE)
        self.last_checkpoint = self._create_gauge(catalog.LAST_CHECKPOINT)
        self.limits_reached = self._create_counter(catalog.LIMITS_REACHED)
        self.errors = self._create_counter(catalog.ERRORS)
        self.series_omitted = self._create_counter(catalog.SERIES_OMITTED)

    def _create_counter(self, metric: Metric) -> Counter:
        counter = Counter(metric.name, metric.help, metric.labels, registry=self.registry)
        if metric.labels:
            for values in product(*KNOWN_LABEL_VALUES[metric]):
                counter.labels(*values)
        return counter

    def _create_gauge(self, metric: Metric) -> Gauge:
        return Gauge(metric.name, metric.help, metric.labels, registry=self.registry)
