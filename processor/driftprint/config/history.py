from typing import Annotated

from msgspec import Meta

from driftprint.config.section import SettingsSection


class HistorySettings(SettingsSection, frozen=True):
    """Retention of the run history."""

    retention_days: Annotated[float, Meta(gt=0)] = 30
    """A run is deleted this long after it was stored, or up to a day later."""
    max_bytes: Annotated[int, Meta(ge=2**20)] = 4 * 2**30
    """The oldest runs are deleted when the history grows beyond this."""
