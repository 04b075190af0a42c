from msgspec import Struct


class SettingsSection(Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings. Each has a safe default, and an unknown key is an error."""
