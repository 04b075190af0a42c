"""The stored state of a drift monitor, and the events that it emits."""

from msgspec import Struct, field

from driftprint.detection.drift.baseline import Baseline
from driftprint.detection.drift.conversation_weights import ConversationTracker
from driftprint.detection.drift.detector import CusumDetectorState
from driftprint.detection.drift.evaluator_monitor import EvaluatorMonitor
from driftprint.detection.drift.mix_shift import MixShiftDetector
from driftprint.detection.drift.open_incident import OpenIncident
from driftprint.detection.drift.request_baseline import RequestBaselineState
from driftprint.detection.drift.threshold import RunRate
from driftprint.model.findings import FindingLabel, Incident


class DriftEvent(Struct, frozen=True, forbid_unknown_fields=True):
    label: FindingLabel
    explanation: str
    incident: Incident | None = None


class DriftMonitorState(Struct, array_like=True, forbid_unknown_fields=True):
    baseline: Baseline
    run_count: int = 0
    evidence: float = 0.0
    open_incident: OpenIncident | None = None
    run_rate: RunRate = field(default_factory=RunRate)
    mix_shift: MixShiftDetector = field(default_factory=MixShiftDetector)
    conversations: ConversationTracker = field(default_factory=ConversationTracker)
    evaluators: dict[str, EvaluatorMonitor] = {}
    detector: CusumDetectorState = field(default_factory=CusumDetectorState)
    recent_samples: bytes = b""
    pending_samples: bytes = b""
    """Selected for the baseline, but not yet added."""
    events: list[DriftEvent] = []
    """Events caused by evaluations, which are reported with the next run."""
    requests: RequestBaselineState = field(default_factory=RequestBaselineState)
