"""The reference page. `python -m driftprint.metrics.reference > docs/metrics.md` writes it."""

from driftprint.exporter.metrics import agents, catalog
from driftprint.exporter.metrics.catalog import Metric
from driftprint.exporter.metrics.exposition import MAX_LABEL_LENGTH
from driftprint.exporter.metrics.self_metrics import KNOWN_LABEL_VALUES, PERMANENT_RESULTS, RETRYABLE_RESULTS


def render_reference_page() -> str:
    return f"""\
<!-- Written by `python -m driftprint.metrics.reference > docs/metrics.md`. Edit metrics/catalog.py instead. -->
# Metrics

`driftprint serve` exports these at `/metrics` on its web port, 9464 by default. [Deployment](deployment.md) has the
dashboards and alerts that are built on them.

## Agents

Each carries `agent`, the bare name, and `agent_namespace`. The counters cover an agent's whole life and survive
restarts. Scores and modes are those of the agent's main profile; an incident in any profile counts as drift.

{_table(catalog.AGENT_METRICS)}

`kind` and `label` on findings are the event's name, less `driftprint.`, and its label. `level` is its severity: an
escalation is `critical` for a destructive tool and `warning` for one that writes.

### Bounds

| What | Series for each agent |
|---|---|
| Modes | the {agents.MAX_MODES} largest, and `other` for the smaller ones and the outliers |
| Tools | {agents.MAX_TOOLS}: destructive ones first, then the most called |
| Resolved models, vendor fingerprints, servers | the {agents.MAX_VENDORS_PER_KIND} of each that were seen last |
| Evaluators | the first {agents.MAX_EVALUATORS} |

`{catalog.SERIES_OMITTED.name}` rises while tools, vendors or evaluators are left out. They are still judged, and
the agent's page shows them. A label value over {MAX_LABEL_LENGTH} characters is cut and ends in a hash.

### Exemplars

An exemplar's `trace_id` leads to the run. Exemplars are sent in OpenMetrics only, which Prometheus asks for by itself.
It keeps them when started with `--enable-feature=exemplar-storage`.

## The service

{_table(catalog.SERVICE_METRICS)}

On Linux there are also the usual process metrics, such as `driftprint_process_cpu_seconds_total` and
`driftprint_process_resident_memory_bytes`.

| Request's `result` | The sender |
|---|---|
| {_code(RETRYABLE_RESULTS)} | retries, by default for five minutes |
| {_code(PERMANENT_RESULTS)} | drops the request |

| Span's `result` | Meaning |
|---|---|
| `analyzed` | It is part of a run. |
| `ignored` | It says nothing about an agent, or it is a repeat. |
| `refused` | Its request was refused. |
| `skipped` | It was forwarded, but analysis was stuck or out of disk and never saw it. |
"""


def _table(metrics: list[Metric]) -> str:
    rows = [f"| `{metric.name}` | {metric.kind} | {_labels(metric)} | {metric.help} |" for metric in metrics]
    return "\n".join(["| Metric | Type | Labels | Meaning |", "|---|---|---|---|", *rows])


def _labels(metric: Metric) -> str:
    if metric not in KNOWN_LABEL_VALUES or metric is catalog.LIMITS_REACHED:
        return _code(metric.labels)
    known = zip(metric.labels, KNOWN_LABEL_VALUES[metric], strict=True)
    return "; ".join(f"`{label}`: {', '.join(values)}" for label, values in known)


def _code(words: tuple[str, ...]) -> str:
    return ", ".join(f"`{word}`" for word in words)


if __name__ == "__main__":
    print(render_reference_page(), end="")
