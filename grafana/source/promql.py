"""PromQL expressions for panels. Metrics come from the catalog, so a renamed one cannot leave an empty panel behind."""

from dataclasses import dataclass

from driftprint.exporter.metrics.catalog import AGENT_LABELS, Metric

BY_AGENT = ", ".join(AGENT_LABELS)


@dataclass(frozen=True)
class Selector:
    """The series that a dashboard's variables select."""

    matchers: tuple[str, ...] = ()

    def select_series(self, metric: Metric | str, *matchers: str) -> str:
        name = metric if isinstance(metric, str) else metric.name
        selector = ", ".join(('job=~"$job"', 'instance=~"$instance"', *self.matchers, *matchers))
        return f"{name}{{{selector}}}"

    def select_max(self, metric: Metric | str, *matchers: str, by: str = "") -> str:
        return f"max by ({by}) ({self.select_series(metric, *matchers)})"

    def select_sum(self, metric: Metric | str, *matchers: str, by: str = "") -> str:
        return f"sum by ({by}) ({self.select_series(metric, *matchers)})"

    def select_rate(self, metric: Metric | str, *matchers: str, by: str = "") -> str:
        return f"sum by ({by}) (rate({self.select_series(metric, *matchers)}[$__rate_interval]))"

    def select_timestamp(self, metric: Metric, *matchers: str, by: str = "") -> str:
        """Convert a timestamp metric to milliseconds for Grafana, and drop the value 0, which means "never"."""
        return f"1000 * {self.select_max(metric, *matchers, by=by)} > 0"


SERVICE = Selector()
FLEET = Selector(('agent_namespace=~"$agent_namespace"',))
ONE_AGENT = Selector(('agent_namespace="$agent_namespace"', 'agent="$agent"'))


def build_ratio(numerator: str, denominator: str) -> str:
    """The result has a gap, instead of NaN, where `denominator` is 0."""
    return f"{numerator} / ({denominator} > 0)"


def build_grouped_ratio(numerators: str, denominator: str, on: str = "") -> str:
    return f"{numerators} / on ({on}) group_left () ({denominator} > 0)"
