"""The results of a comparison. Encoded field names are those of the documented JSON output."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from driftprint.analysis.diff.alignment import AlignedStep, DriftKind
from driftprint.model.action import Risk
from driftprint.model.errors import ExitCode
from driftprint.model.findings import ComponentChange, Difference

_CALL_FIELDS = "name", "failed", "arguments", "result", "actions"


class DiffResult(StrEnum):
    """Members are ordered from best to worst."""

    PASS = "pass"
    WARN = "warn"
    INCONCLUSIVE = "too_little_evidence"
    FAIL = "fail"

    @classmethod
    def from_drift(cls, drift: DriftKind) -> DiffResult:
        return cls.FAIL if drift is DriftKind.HARD else cls.WARN

    @property
    def rank(self) -> int:
        return list(DiffResult).index(self)

    @property
    def exit_code(self) -> ExitCode:
        codes = {DiffResult.FAIL: ExitCode.DRIFT, DiffResult.INCONCLUSIVE: ExitCode.INSUFFICIENT_EVIDENCE}
        return codes.get(self, ExitCode.OK)


def get_worst_result(results: Iterable[DiffResult]) -> DiffResult:
    return max(results, key=lambda result: result.rank, default=DiffResult.PASS)


class DiffReason(Struct, frozen=True):
    """One observation that contributes to an agent's result."""

    result: DiffResult
    text: str

    @classmethod
    def from_drift(cls, drift: DriftKind, text: str) -> DiffReason:
        return cls(DiffResult.from_drift(drift), f"{drift.capitalize()} drift: {text}")


class ToolEscalation(Struct, frozen=True, omit_defaults=True, rename={"run_count": "runs"}):
    tool: str
    risk: Risk
    run_count: int
    trace_id: str
    """The trace of the first candidate run that called the tool."""
    could_be_chance: bool
    """Whether the baseline sample may have missed a rarely used tool."""
    destination: str | None = None
    """Set if the tool is known and its destination is new: a description of that destination and its source."""


class SimilarityScore(Struct, frozen=True):
    """Each value ranges from 0 (nothing in common) to 1 (identical)."""

    overall: float
    order: float
    frequency: float
    risk: float
    tokens: float | None


class RunComparison(Struct, frozen=True):
    baseline_trace_id: str
    candidate_trace_id: str
    drift: DriftKind | None
    first_divergence: str | None
    score: SimilarityScore | None
    """`None` if either run's telemetry cannot show tool calls."""
    steps: list[AlignedStep]


class SampleComparison(Struct, frozen=True):
    p_value: float
    effect: float
    runs_needed: int
    differences: tuple[Difference, ...]
    paired_run_count: int = msgspec.field(name="paired_runs")
    """The candidate runs that were compared with baseline runs of the same request."""


class EvaluatorCounts(Struct):
    passed: int = 0
    failed: int = 0
    not_evaluated: int = 0
    errors: int = 0


class EvaluatorDiff(Struct, frozen=True):
    name: str
    baseline: EvaluatorCounts
    candidate: EvaluatorCounts


class FingerprintDiff(Struct, frozen=True):
    baseline: str
    candidate: str
    changes: tuple[ComponentChange, ...]
    incomparable: tuple[str, ...] = ()
    """The components that were hashed under different keys."""


class AgentDiff(Struct, frozen=True, kw_only=True):
    agent: str
    result: DiffResult = DiffResult.INCONCLUSIVE
    reasons: list[DiffReason]
    """Sorted from worst to best."""
    baseline_run_count: int = msgspec.field(name="baseline_runs")
    candidate_run_count: int = msgspec.field(name="candidate_runs")
    escalations: list[ToolEscalation] = []
    run_comparison: RunComparison | None = msgspec.field(default=None, name="pair")
    sample_comparison: SampleComparison | None = msgspec.field(default=None, name="sets")
    fingerprint: FingerprintDiff | None = None
    evaluators: list[EvaluatorDiff] = []
    notes: list[str] = []


class DiffReport(Struct, frozen=True, kw_only=True, rename={"read_errors": "problems"}):
    version: int = 1
    result: DiffResult
    strict: bool
    baseline: str
    candidate: str
    agents: list[AgentDiff]
    """Sorted from worst to best."""
    read_errors: list[str] = []

    def to_json(self) -> str:
        document: dict[str, Any] = msgspec.to_builtins(self)
        for step in (step for agent in document["agents"] if agent["pair"] for step in agent["pair"]["steps"]):
            # `ToolCall` is encoded as an array, but the output has an object.
            for key in "before", "after":
                step[key] = step[key] and dict(zip(_CALL_FIELDS, step[key], strict=True))
                if step[key] and step[key]["actions"]:
                    step[key]["actions"] = [{"name": name, "risk": risk} for name, risk in step[key]["actions"]]
        return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"
