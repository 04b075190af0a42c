"""Telemetry coverage: which fields an agent's runs report, and how to enable the missing ones."""

from collections.abc import Sequence
from enum import StrEnum, auto
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from driftprint.model.configuration import Configuration
from driftprint.model.run import CallPath, Run, Vendor
from driftprint.translator.attribute_index import load_conventions
from driftprint.translator.coding_agents.translation import ADAPTERS

EXPIRY_RUN_COUNT = 200
"""A field counts as missing again after this many runs without it."""
_UNSAMPLED_RUN_COUNT, _SAMPLING_INTERVAL = 32, 8


class CoverageField(StrEnum):
    """The values are stored ids. `_DESCRIPTIONS` has the display text."""

    AGENT_NAME = auto()
    TOOL_CALLS = auto()
    TOOL_FAILURES = auto()
    ARGUMENT_NAMES = auto()
    RESULT_SHAPES = auto()
    MODEL_CALLS = auto()
    TOKENS = auto()
    SYSTEM_PROMPT = auto()
    TOOL_SCHEMAS = auto()
    GENERATION_PARAMETERS = auto()
    RESOLVED_MODEL = auto()
    VENDOR_FINGERPRINT = auto()


class _FieldDescription(NamedTuple):
    label: str
    impact: str
    """The consequence of the field's absence."""
    needs_content: bool = False
    advice: str = ""


_DESCRIPTIONS = {
    CoverageField.AGENT_NAME: _FieldDescription(
        "agent name",
        "runs are attributed to the service, and its agents share a baseline",
        advice="wrap each run in an invoke_agent span, or set telemetry.agent_attributes",
    ),
    CoverageField.TOOL_CALLS: _FieldDescription(
        "tool calls", "runs are scored on usage alone, and escalations are not detected", needs_content=True
    ),
    CoverageField.TOOL_FAILURES: _FieldDescription("tool failures", "a failing tool will not show", needs_content=True),
    CoverageField.ARGUMENT_NAMES: _FieldDescription(
        "argument names", "a change in how tools are called will not show", needs_content=True
    ),
    CoverageField.RESULT_SHAPES: _FieldDescription(
        "result shapes", "a change in what tools return will not show", needs_content=True
    ),
    CoverageField.MODEL_CALLS: _FieldDescription(
        "model calls",
        "usage, the model and its configuration are unknown",
        advice="add an instrumentor for the model's client library",
    ),
    CoverageField.TOKENS: _FieldDescription(
        "tokens",
        "shorter answers and lower reasoning effort will not show",
        advice="for streamed calls, set stream_options.include_usage",
    ),
    CoverageField.SYSTEM_PROMPT: _FieldDescription(
        "system prompt", "prompt edits will not change the fingerprint", needs_content=True
    ),
    CoverageField.TOOL_SCHEMAS: _FieldDescription(
        "tool schemas", "a changed tool will not change the fingerprint", needs_content=True
    ),
    CoverageField.GENERATION_PARAMETERS: _FieldDescription(
        "generation knobs", "a change of temperature or of the token limit will not change the fingerprint"
    ),
    CoverageField.RESOLVED_MODEL: _FieldDescription(
        "resolved model", "a model swapped behind its alias will show only in behavior"
    ),
    CoverageField.VENDOR_FINGERPRINT: _FieldDescription(
        "vendor fingerprint", "a vendor's redeployment will show only in behavior"
    ),
}
_TOOL_FIELDS = (CoverageField.TOOL_FAILURES, CoverageField.ARGUMENT_NAMES, CoverageField.RESULT_SHAPES)


class Coverage(Struct, array_like=True, forbid_unknown_fields=True):
    run_count: int = 0
    last_seen: dict[CoverageField, int] = {}
    """The sequence number of the last run that reported each field."""
    last_missed: dict[CoverageField, int] = {}
    """The sequence number of the last run that lacked each applicable field."""
    library: str | None = None

    def record_runs(self, runs: Sequence[Run]) -> None:
        """Update the coverage from a sample of `runs`. Runs with equal summaries are evaluated once."""
        numbers = range(self.run_count + 1, self.run_count + len(runs) + 1)
        last_numbers = {}
        for number in numbers:
            if not number % _SAMPLING_INTERVAL or number <= _UNSAMPLED_RUN_COUNT:
                run = runs[number - numbers.start]
                self.library = run.configuration.library
                last_numbers[_summarize_run(run)] = number
        for summary, number in sorted(last_numbers.items(), key=itemgetter(1)):
            for field, is_present in _check_fields(summary).items():
                (self.last_seen if is_present else self.last_missed)[field] = number
        self.run_count += len(runs)

    @property
    def available_fields(self) -> tuple[str, ...]:
        """The display labels of the fields that recent runs reported."""
        return tuple(_DESCRIPTIONS[field].label for field in CoverageField if self.is_available(field))

    @property
    def gaps(self) -> tuple[str, ...]:
        """One message per missing field, with its impact and how to enable it."""
        missing = (field for field in CoverageField if field in self.last_missed and not self.is_available(field))
        return tuple(self._format_gap(_DESCRIPTIONS[field]) for field in missing)

    def is_available(self, field: CoverageField) -> bool:
        return field in self.last_seen and self.last_missed.get(field, 0) - self.last_seen[field] < EXPIRY_RUN_COUNT

    def _format_gap(self, description: _FieldDescription) -> str:
        advice = description.advice
        if description.needs_content and self.is_available(CoverageField.ARGUMENT_NAMES):
            advice = "content capture is already on"
        elif description.needs_content:
            advice = _get_capture_advice(self.library or "")
        return f"no {description.label} seen, so {description.impact}" + (f"; {advice}" if advice else "")


class _CoverageSummary(NamedTuple):
    """The parts of a run that determine its coverage."""

    has_name: bool
    has_turns: bool
    tool_fields: tuple[bool, ...]
    model_calls: int | None
    """Capped at 1."""
    has_tokens: bool
    configuration: Configuration
    vendors: frozenset[Vendor | None]


def _summarize_run(run: Run) -> _CoverageSummary:
    usage = run.model_calls and 1, run.output_tokens is not None, run.configuration, frozenset(run.turn_vendors)
    return _CoverageSummary(run.named, run.path.turns is not None, _check_tool_fields(run.path), *usage)


@lru_cache(maxsize=8_192)
def _check_tool_fields(path: CallPath) -> tuple[bool, ...]:
    """Return whether each of `_TOOL_FIELDS` is present, or an empty tuple if `path` has no tool calls."""
    if not (calls := path.calls):
        return ()
    return (
        any(call.failed is not None for call in calls),
        any(call.arguments is not None for call in calls),
        any(call.result or call.failed for call in calls),
    )


def _check_fields(run: _CoverageSummary) -> dict[CoverageField, bool]:
    """Return whether each field is present, omitting the fields that do not apply to the run."""
    present = {
        CoverageField.AGENT_NAME: run.has_name,
        CoverageField.TOOL_CALLS: run.has_turns,
        CoverageField.MODEL_CALLS: run.model_calls is not None,
    }
    present |= zip(_TOOL_FIELDS, run.tool_fields, strict=False)
    if run.model_calls:
        configs, vendors = run.configuration.request_configs, [vendor for vendor in run.vendors if vendor]
        present[CoverageField.TOKENS] = run.has_tokens
        present[CoverageField.SYSTEM_PROMPT] = any(config.prompt for config in configs)
        present[CoverageField.GENERATION_PARAMETERS] = any(config.parameters for config in configs)
        present[CoverageField.RESOLVED_MODEL] = any(vendor.resolved_model for vendor in vendors)
        present[CoverageField.VENDOR_FINGERPRINT] = any(vendor.fingerprint for vendor in vendors)
        has_schemas = any(tool.schema for config in configs for tool in config.tools or ())
        if has_schemas or run.tool_fields:
            present[CoverageField.TOOL_SCHEMAS] = has_schemas
    return present


def _get_capture_advice(scope_name: str) -> str:
    """Return the advice of the longest matching prefix."""
    advice = {prefix: text for convention in load_conventions() for prefix, text in convention.capture_advice.items()}
    advice |= {f"{adapter.product}$": adapter.capture_advice for adapter in ADAPTERS}
    if prefixes := [prefix for prefix in advice if f"{scope_name}$".startswith(prefix)]:
        return advice[max(prefixes, key=len)]
    return f"enable content capture in {scope_name or 'the instrumentation library'}"
