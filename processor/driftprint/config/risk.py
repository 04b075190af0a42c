from driftprint.config.section import SettingsSection


class RiskSettings(SettingsSection, frozen=True):
    """Tool names or glob patterns by risk. They override the risk inferred from annotations and names."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    destructive: tuple[str, ...] = ()
