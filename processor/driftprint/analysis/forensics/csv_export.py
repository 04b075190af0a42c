"""Writes a forensics report as CSV in long format, with one row per item and measure. Columns use the JSON names."""

import csv
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TextIO

import msgspec

from driftprint.analysis.forensics.results import AgentForensicsReport, FleetForensicsReport
from driftprint.model.text import escape_nonprintable

AGENT_COLUMNS = (
    *("section", "namespace", "agent", "kind", "value", "standing", "first_seen", "last_seen", "calls", "share"),
    *("runs", "measure", "level", "others", "change", "low", "high", "significant", "response_ids", "note"),
)
FLEET_COLUMNS = (
    *("kind", "value", "namespace", "agent", "standing", "incident"),
    *("first_seen", "last_seen", "calls", "note"),
)
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")

_Row = dict[str, Any]


def write_csv(report: AgentForensicsReport | FleetForensicsReport, stream: TextIO) -> None:
    document = msgspec.to_builtins(report, builtin_types=[datetime])
    if isinstance(report, FleetForensicsReport):
        columns: tuple[str, ...] = FLEET_COLUMNS
        rows = (vendor | agent for vendor in document["vendors"] for agent in vendor["agents"])
    else:
        columns = AGENT_COLUMNS
        rows = (row | {"namespace": report.namespace, "agent": report.agent} for row in _iter_agent_rows(document))
    # Quoting keeps a cell intact in spreadsheet programs that also split at semicolons.
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)


def _iter_agent_rows(document: dict[str, Any]) -> Iterator[_Row]:
    for cause in document["causes"]:
        fields = {"standing": cause["evidence"], "first_seen": cause["since"], "note": cause["summary"]}
        yield from _explode_measures(cause | fields | {"section": "cause"})
    for usage in document["vendors"]:
        yield from _explode_measures(usage | {"section": "vendor", "response_ids": " ".join(usage["response_ids"])})
    for bucket in document["splits"]:
        for measure in ("outliers", "failures", "output_tokens"):
            if estimate := bucket[measure]:
                yield bucket | {"section": "split", "measure": measure} | _flatten_estimate("level", estimate)
    for entry in document["timeline"]:
        fields = {"value": entry["label"], "first_seen": entry["time"], "note": entry["text"]}
        yield entry | fields | {"section": "timeline"}


def _explode_measures(row: _Row) -> list[_Row]:
    measure_rows = [
        row
        | {"measure": difference["subject"], "level": difference["value"]}
        | {"others": difference["others"], "significant": difference["significant"]}
        | _flatten_estimate("change", difference["change"])
        for difference in row["gaps"]
    ]
    return measure_rows or [row]


def _flatten_estimate(column: str, estimate: dict[str, float]) -> _Row:
    return {column: estimate["value"], "low": estimate["low"], "high": estimate["high"]}


def _format_cell(value: object) -> object:
    """Format `value` for CSV. An apostrophe before text that starts like a formula prevents formula injection."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        text = escape_nonprintable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
    return value
