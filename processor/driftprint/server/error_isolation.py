"""Error isolation: a failed operation is counted and logged, and the process continues."""

from collections.abc import Iterator
from contextlib import contextmanager

from driftprint.config.logs import describe_exception, log
from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.storage.database import STORAGE_ERRORS


def report_error(metrics: SelfMetrics, stage: ErrorStage, operation: str, error: Exception, **fields: object) -> None:
    """Count and log `error`. Only the message of a storage error is logged, since others may quote telemetry."""
    metrics.errors.labels(stage).inc()
    details = {"cause": str(error)} if isinstance(error, STORAGE_ERRORS) else describe_exception(error)
    log.error(f"{operation} failed", **details | fields)


@contextmanager
def isolate_errors(
    metrics: SelfMetrics, stage: ErrorStage, operation: str, propagate: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Report and suppress any exception that the block raises, except those in `propagate`."""
    try:
        yield
    except propagate:
        raise
    except Exception as error:
        report_error(metrics, stage, operation, error)
