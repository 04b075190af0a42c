from typing import Annotated

from msgspec import Meta

from driftprint.config.section import SettingsSection

Count = Annotated[int, Meta(ge=1)]


class Limits(SettingsSection, frozen=True):
    """Limits on input and state. `driftprint_limits_reached_total` counts each by its key."""

    request_bytes: Annotated[int, Meta(ge=1, lt=2**31)] = 64 * 2**20
    """One request, after decompression."""
    pending_bytes: Count = 128 * 2**20
    """The total size of in-flight requests. A single request is always admitted."""
    pending_requests: Count = 1_000
    backlog_bytes: Count = 16 * 2**20
    """Journaled records that wait for analysis."""
    outbox_bytes: Count = 512 * 2**20
    """Unsent events. Beyond the limit the oldest are evicted, findings last."""
    spans_per_run: Count = 10_000
    open_runs: Count = 200_000
    open_bytes: Count = 256 * 2**20
    """The estimated memory of open traces. Linked calls, sessions and conversations each get a quarter as much."""
    agents: Count = 5_000
    agents_per_service: Count = 2_000
    profiles_per_agent: Count = 8
    tools_per_agent: Count = 1_000
    modes_per_profile: Count = 200
