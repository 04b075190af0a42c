"""The `status` of an AgentProfile. It is the controller's only state, and it contains no prompt or secret text."""

import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from driftprint.analysis.admission.decision import AdmissionAction, apply_key, diff_manifests, select_action
from driftprint.analysis.admission.kagent.resolver import AgentManifest
from driftprint.detection.fingerprint.canonical import OFFERED, Components
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.model.findings import ComponentChange, Layer

MAX_MESSAGE_LENGTH = 1000
_PUBLIC_COMPONENT = re.compile(r"(.*\.)?(model|provider|harness)")
_PUBLIC_VALUE = re.compile(rf"{re.escape(OFFERED)}|true|false|[\d.]{{1,8}}[A-Za-z]{{0,2}}")


class Scope(StrEnum):
    FULL = "Full"
    PROBE = "Probe"


class Verdict(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"
    ERROR = "Error"


class StatusSection(Struct, rename="camel", omit_defaults=True):
    pass


class Fingerprint(StatusSection):
    """`sum` equals that of `admit` under the same key."""

    sum: str
    behavior: Components
    runtime: Components
    discovered_tools: dict[str, Components] = {}

    @classmethod
    def from_manifest(cls, manifest: AgentManifest, key: HashKey) -> Fingerprint:
        """Hash all values but model names, flags and quantities, since even a URL can contain a credential."""

        def conceal_value(name: str, value: str) -> str:
            is_public = _PUBLIC_COMPONENT.fullmatch(name) or _PUBLIC_VALUE.fullmatch(value)
            return value if is_public else key.apply_to_hash(value)

        concealed = (keyed := apply_key(manifest, key)).map_values(conceal_value)
        behavior, runtime = concealed.layers[Layer.BEHAVIOR], concealed.layers[Layer.RUNTIME]
        return cls(keyed.digest, behavior, runtime, concealed.discovered_tools)

    def to_manifest(self) -> AgentManifest:
        return AgentManifest({Layer.BEHAVIOR: self.behavior, Layer.RUNTIME: self.runtime}, self.discovered_tools)


class WorkloadState(StatusSection):
    config: str
    """A digest of the components that the workload loads at startup."""
    revision: str | None = None


class Evaluation(StatusSection):
    id: str
    """A digest of all inputs. An evaluation with a verdict is repeated only when they change."""
    fingerprint: str
    scope: Scope
    provider: str
    verdict: Verdict
    message: str
    finished_at: datetime
    attempt: int
    eval_set: str | None = None
    calls: int | None = None


class ConditionValue(NamedTuple):
    is_true: bool | None
    reason: str
    message: str


class Condition(StatusSection):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime


class ProfileStatus(StatusSection):
    conditions: list[Condition] = []
    agent_generation: int | None = None
    fingerprint: Fingerprint | None = None
    validated_fingerprint: Fingerprint | None = None
    changes: list[str] = []
    notes: list[str] = []
    workloads: dict[str, WorkloadState] = {}
    rolled_out_at: datetime | None = None
    evaluation: Evaluation | None = None
    observed_retry: str | None = None
    health: dict[str, Any] | None = None
    provenance: dict[str, Any] | None = None
    snapshot: dict[str, Any] | None = None

    def compute_changes(self) -> list[ComponentChange]:
        if not (self.validated_fingerprint and self.fingerprint):
            return []
        return diff_manifests(self.validated_fingerprint.to_manifest(), self.fingerprint.to_manifest())

    def get_required_scope(self) -> Scope | None:
        action = select_action(self.compute_changes())
        if not (self.validated_fingerprint and self.fingerprint) or action is AdmissionAction.RE_EVALUATE:
            return Scope.FULL
        if action is AdmissionAction.CARRY_FORWARD:
            return None
        # A runtime change whose probe fails is treated as behavior-critical.
        last = self.evaluation
        if (
            last
            and last.fingerprint == self.fingerprint.sum
            and (last.verdict is Verdict.FAILED or last.scope is Scope.FULL)
        ):
            return Scope.FULL
        return Scope.PROBE

    def carry_forward(self) -> None:
        """Adopt the current fingerprint. Tool descriptions are kept while a server's discovery fails."""
        if self.fingerprint and self.validated_fingerprint:
            tools = self.validated_fingerprint.discovered_tools | self.fingerprint.discovered_tools
            self.validated_fingerprint = replace(self.fingerprint, discovered_tools=tools)

    def describe_validity(self) -> ConditionValue:
        scope, changes = self.get_required_scope(), "; ".join(self.changes)
        if scope is None:
            return ConditionValue(True, "Validated", "An evaluation has passed for this fingerprint.")
        if scope is Scope.PROBE:
            return ConditionValue(None, "RuntimeChanged", f"It requires a probe: {changes}")
        if not self.validated_fingerprint:
            return ConditionValue(False, "NotEvaluated", "No evaluation has passed yet.")
        is_critical = select_action(self.compute_changes()) is AdmissionAction.RE_EVALUATE
        reason = "BehaviorChanged" if is_critical else "ProbeFailed"
        return ConditionValue(False, reason, f"It requires a full re-evaluation: {changes}")

    def describe_evaluation(self) -> ConditionValue:
        last = self.evaluation
        if last is None or (last.verdict is not Verdict.PASSED and not self.get_required_scope()):
            return ConditionValue(True, "CarriedForward", "The fingerprint equals the validated one.")
        is_passed = {Verdict.PASSED: True, Verdict.FAILED: False}.get(last.verdict)
        return ConditionValue(is_passed, last.verdict, last.message)

    def get_condition(self, condition_type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == condition_type), None)

    def set_condition(self, condition_type: str, value: ConditionValue) -> None:
        status, old = "Unknown" if value.is_true is None else str(value.is_true), self.get_condition(condition_type)
        since = old.last_transition_time if old and old.status == status else get_current_time()
        new = Condition(condition_type, status, value.reason, value.message[:MAX_MESSAGE_LENGTH], since)
        self.conditions = [new if item is old else item for item in self.conditions] if old else [*self.conditions, new]


def get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
