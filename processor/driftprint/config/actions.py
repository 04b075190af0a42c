from typing import Annotated, Literal

from msgspec import Meta, field

from driftprint.config.section import SettingsSection

CommandPatterns = tuple[Annotated[str, Meta(pattern=r"^\s*[\w{]", max_length=1000)], ...]


class ActionSettings(SettingsSection, frozen=True):
    """How actions are derived from tool arguments."""

    read: CommandPatterns = ()
    """Catalog entries that override the built-in ones, such as `acmectl {status,logs}`."""
    write: CommandPatterns = ()
    """Likewise, such as `deploy.sh`."""
    destructive: CommandPatterns = ()
    """Likewise, such as `acmectl purge --all|-a`."""
    arguments: dict[str, Literal["shell", "sql", "operation", "none"]] = field(default_factory=dict)
    """What an argument contains, by glob pattern on `tool.argument`. It overrides the inference."""
    workspace_paths: tuple[Annotated[str, Meta(pattern="^/[^/]")], ...] = ()
    """More directories whose contents an agent may remove without that being destructive."""
