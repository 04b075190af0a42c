from typing import Annotated

from msgspec import Meta

from driftprint.config.section import SettingsSection

Share = Annotated[float, Meta(ge=0, le=1)]


class ExpectedMode(SettingsSection, frozen=True):
    """A mode that the agent's owner has documented."""

    name: str
    tools: tuple[str, ...]
    """In order. Empty for a plain answer."""
    min_share: Share = 0.0
    max_share: Share = 1.0


class ModeSettings(SettingsSection, frozen=True):
    """How runs are grouped into modes."""

    expected: tuple[ExpectedMode, ...] = ()
