import re
import secrets

from msgspec import field

from driftprint.config.section import SettingsSection

PUBLIC_KEY = "driftprint"
"""The default of `fingerprint.key` in release 0.1.0. It is no secret, so it is treated as unset."""
GENERATED_KEY_PREFIX = "generated:"
_PROCESS_KEY = secrets.token_hex(32)


class FingerprintSettings(SettingsSection, frozen=True):
    """The components of a fingerprint."""

    masks: tuple[str, ...] = ()
    """Regular expressions for parts of a system prompt that are masked before hashing."""
    ignore: tuple[str, ...] = ()
    """Components to exclude from the digest, as glob patterns: `max_tokens`, `tool.search.description`, `sidecar.*`."""
    strict: tuple[str, ...] = ()
    """Components that are never masked automatically, as glob patterns: each new value that recurs is a change."""
    version_attribute: str = "driftprint.version"
    """A span or resource attribute that names the prompt's version. Where it is set, it replaces the prompt."""
    behavior_attributes: dict[str, str] = field(default_factory=dict)
    """Additional behavior-critical components, each mapped to its attribute: `model_digest: acme.model.sha`."""
    runtime_attributes: dict[str, str] = field(default_factory=dict)
    """Additional runtime components, in the same form."""
    keep_prompts: bool = False
    """Store the text of system prompts, so that findings can show what was edited."""
    key: str = ""
    """The secret for the hashes in a fingerprint. Instances must share it to get equal digests."""

    @property
    def has_key(self) -> bool:
        return self.key not in ("", PUBLIC_KEY)

    @property
    def is_key_configured(self) -> bool:
        return self.has_key and not self.key.startswith(GENERATED_KEY_PREFIX)

    @property
    def secret(self) -> bytes:
        """The key, or a random one for this process if no host has called `Settings.with_default_key`."""
        return (self.key if self.has_key else _PROCESS_KEY).encode(errors="surrogateescape")

    @property
    def token_key(self) -> str:
        """The key of a prompt's tokens, which are exported only in encrypted form.

        It ignores a generated key, so that the templates that release 0.1.0 has learned continue to match.
        """
        return self.key if self.is_key_configured else PUBLIC_KEY

    def __post_init__(self) -> None:
        for mask in self.masks:
            try:
                matches_empty = re.compile(mask).fullmatch("")
            except re.error as error:
                raise ValueError(f"the mask {mask!r} is not a regular expression: {error}") from error
            if matches_empty:
                raise ValueError(f"the mask {mask!r} matches the empty text")
