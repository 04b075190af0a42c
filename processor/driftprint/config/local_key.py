"""The default `fingerprint.key` of commands that read files, which have no data directory to store a secret in."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from driftprint.config.load import load_settings
from driftprint.config.root import Settings

KEY_BYTES = 32


def load_local_settings(file: Path | None = None, **flags: object) -> Settings:
    """Load the settings, with the user's own generated key as the default.

    If that key cannot be stored, the key is random, so that digests differ between invocations.
    """
    settings = load_settings(file, **flags)
    if not settings.fingerprint.has_key:
        with suppress(OSError, RuntimeError):  # `Path.home` raises `RuntimeError` for a user without one.
            directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "driftprint")
            if len(key := _read_or_create_key(directory / "fingerprint.key")) >= KEY_BYTES:
                return settings.with_default_key(key)
    return settings.with_default_key(secrets.token_bytes(KEY_BYTES))


def _read_or_create_key(path: Path) -> bytes:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The temporary file has mode 0600. Of concurrent processes, the first to create the link wins.
        with NamedTemporaryFile(dir=path.parent, buffering=0) as temporary, suppress(FileExistsError):
            temporary.write(secrets.token_hex(KEY_BYTES).encode())
            os.fsync(temporary.fileno())
            path.hardlink_to(temporary.name)
    return path.read_bytes().strip()
