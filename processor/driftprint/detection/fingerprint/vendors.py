"""The observed layer: the resolved models, vendor fingerprints and servers that answered an agent's model calls."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from driftprint.model.run import Run, Vendor, VendorKind
from driftprint.model.views import VendorView

MAX_VENDORS = 200
WARMUP_RUNS = 10
"""The vendors in an agent's first runs are its initial state, and are not reported as changes."""
RECENT_CALL_WINDOW = 500
MAX_RESPONSE_IDS = 3
INACTIVE_AFTER_RUNS = 50
"""A model that answered most calls is reported again if it returns after an absence of this many runs."""
DECAY_INTERVAL_RUNS = 100
MAX_FINGERPRINT_CHANGES = 10
"""The limit per `DECAY_INTERVAL_RUNS`. Some gateways generate a new fingerprint for every call."""


class VendorStats(Struct, array_like=True, forbid_unknown_fields=True):
    vendor: Vendor
    first_seen: int
    last_seen: int
    first_run: int = 0
    last_run: int = 0
    call_count: int = 0
    recent_call_count: float = 0
    response_ids: list[str] = []

    def is_inactive(self, run_number: int) -> bool:
        """Return whether the vendor has been absent for far longer than its mean interval between calls."""
        mean_interval = max(1, (self.last_run - self.first_run + 1) / self.call_count)
        return run_number - self.last_run > INACTIVE_AFTER_RUNS * mean_interval and self.call_count >= WARMUP_RUNS


class VendorChange(Struct, frozen=True):
    attribute: VendorKind
    value: str
    requested_model: str | None
    previous_values: tuple[str, ...]
    """The earlier values for the same requested model, most recent first."""


class VendorTrackerState(Struct, forbid_unknown_fields=True):
    run_count: int = 0
    stats: list[VendorStats] = []
    recent_change_count: int = 0


class VendorTracker:
    def __init__(self, state: VendorTrackerState | None = None) -> None:
        state = state or VendorTrackerState()
        self._run_count, self._recent_change_count = state.run_count, state.recent_change_count
        self._stats = {stats.vendor: stats for stats in state.stats}

    def snapshot(self) -> VendorTrackerState:
        return VendorTrackerState(self._run_count, list(self._stats.values()), self._recent_change_count)

    def observe_run(self, run: Run) -> list[VendorChange]:
        """Count the vendors of `run`, and return the models and fingerprints that are new."""
        self._run_count += 1
        changes: list[VendorChange] = []
        vendors = run.turn_vendors
        is_uniform = bool(vendors) and vendors.count(vendors[0]) == len(vendors)
        for vendor in vendors[:1] if is_uniform else dict.fromkeys(vendors):
            if vendor is None:
                continue
            stats = self._stats.get(vendor)
            if stats is None or self._run_count - stats.last_run > INACTIVE_AFTER_RUNS:
                changes += self._detect_changes(vendor)
                stats = stats or self._add_vendor(vendor, run.start)
            call_count = len(vendors) if is_uniform else vendors.count(vendor)
            stats.last_seen, stats.last_run = run.end, self._run_count
            stats.call_count += call_count
            stats.recent_call_count += call_count
            if stats.call_count < 100 and len(stats.response_ids) < MAX_RESPONSE_IDS:
                calls = zip(run.turn_response_ids, vendors, strict=False)
                response_ids = (response_id for response_id, source in calls if response_id and source == vendor)
                stats.response_ids = [*stats.response_ids, *response_ids][:MAX_RESPONSE_IDS]
        if self._run_count % DECAY_INTERVAL_RUNS == 0:
            self._decay_recent_counts()
        return changes

    def build_views(self) -> tuple[VendorView, ...]:
        """Return the values of each attribute, in order of first appearance."""
        return tuple(view for attribute in VendorKind for view in self._build_attribute_views(attribute))

    def _build_attribute_views(self, attribute: VendorKind) -> Iterator[VendorView]:
        stats_by_value = defaultdict(list)
        for stats in self._stats.values():
            if value := attribute.get_value(stats.vendor):
                stats_by_value[value].append(stats)
        recent_total = sum(stats.recent_call_count for group in stats_by_value.values() for stats in group)
        for value, group in stats_by_value.items():
            yield VendorView(
                attribute,
                value,
                first_seen=min(stats.first_seen for stats in group),
                last_seen=max(stats.last_seen for stats in group),
                calls=sum(stats.call_count for stats in group),
                recent_share=sum(stats.recent_call_count for stats in group) / recent_total if recent_total else 0.0,
                response_ids=tuple(sample for stats in group for sample in stats.response_ids)[:MAX_RESPONSE_IDS],
            )

    def _detect_changes(self, vendor: Vendor) -> Iterator[VendorChange]:
        is_rate_limited = self._recent_change_count >= MAX_FINGERPRINT_CHANGES
        if self._run_count <= WARMUP_RUNS or (is_rate_limited and self._is_model_active(vendor)):
            return
        # A different requested model is the user's own change, so only vendors for the same one are compared.
        requested = vendor.requested_model
        peers = [stats for stats in self._stats.values() if stats.vendor.requested_model == requested]
        peers.sort(key=lambda stats: -stats.last_seen)
        # Streaming and failed calls may only repeat the requested model.
        model = vendor.resolved_model if vendor.resolved_model != requested else None
        models = _get_distinct(peer.vendor.resolved_model for peer in peers if not peer.is_inactive(peers[0].last_run))
        if model and models and model not in models:
            yield VendorChange(VendorKind.MODEL, model, requested, models)
        fingerprints = _get_distinct(peer.vendor.fingerprint for peer in peers)
        if vendor.fingerprint and fingerprints and vendor.fingerprint not in fingerprints:
            self._recent_change_count += 1
            if not is_rate_limited:
                yield VendorChange(VendorKind.FINGERPRINT, vendor.fingerprint, requested, fingerprints)

    def _is_model_active(self, vendor: Vendor) -> bool:
        """Return whether the requested and resolved model of `vendor` are in use with any fingerprint."""
        return any(
            stats.vendor.resolved_model == vendor.resolved_model
            and stats.vendor.requested_model == vendor.requested_model
            and not stats.is_inactive(self._run_count)
            for stats in reversed(self._stats.values())
        )

    def _add_vendor(self, vendor: Vendor, time: int) -> VendorStats:
        if len(self._stats) >= MAX_VENDORS:
            for stale in sorted(self._stats.values(), key=lambda stats: stats.last_seen)[: MAX_VENDORS // 10]:
                del self._stats[stale.vendor]
        stats = self._stats[vendor] = VendorStats(vendor, time, time, self._run_count)
        return stats

    def _decay_recent_counts(self) -> None:
        self._recent_change_count = 0
        total = sum(stats.recent_call_count for stats in self._stats.values())
        if total > RECENT_CALL_WINDOW:
            for stats in self._stats.values():
                stats.recent_call_count *= RECENT_CALL_WINDOW / total


def _get_distinct(values: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, values)))
