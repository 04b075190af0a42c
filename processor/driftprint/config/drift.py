from typing import Annotated

from msgspec import Meta

from driftprint.config.section import SettingsSection


class DriftSettings(SettingsSection, frozen=True):
    """The sensitivity of drift detection."""

    false_incidents_per_month: Annotated[float, Meta(gt=0, le=30)] = 0.2
    """The approximate bound on false incidents of an unchanged agent at any run rate. Higher is more sensitive."""
    max_segments: Annotated[int, Meta(ge=0, le=100)] = 12
    """How many of a profile's largest segments have a baseline of their own."""
