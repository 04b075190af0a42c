"""Keys the hashes in a fingerprint before they leave the data directory, so that they cannot confirm a guess.

Versions are tracked by unkeyed hashes. A new key therefore changes the published digests, but no version.
"""

import hmac
import re
from base64 import b64decode, b64encode
from typing import TYPE_CHECKING

from msgspec.structs import replace

from driftprint.config.fingerprint import FingerprintSettings
from driftprint.detection.fingerprint import canonical
from driftprint.detection.fingerprint.canonical import VALUE_SEPARATOR, Components
from driftprint.model.findings import ComponentChange
from driftprint.model.views import FingerprintView

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_HASHED_COMPONENT = re.compile(r"prompt|steps|stop_sequences|agent\..*|tool\..*\.(?:description|schema)", re.DOTALL)
_KEYED_HASH = re.compile(r"[\da-f]{32}@([\da-f]{8})")


class HashKey:
    def __init__(self, settings: FingerprintSettings) -> None:
        self._secret = settings.secret
        self.id = self._compute_mac("key id").hex()[:8]

    def apply_to_hash(self, value: str) -> str:
        """Return `value` as an HMAC with the id of this key. A hash that already has a key is returned unchanged."""
        return value if get_key_id(value) else f"{self._compute_mac(f'hash {value}').hex()[:32]}@{self.id}"

    def apply_to_value(self, component: str, value: str) -> str:
        if not is_hashed(component, value):
            return value
        return VALUE_SEPARATOR.join(sorted(map(self.apply_to_hash, value.split(VALUE_SEPARATOR))))

    def apply_to_layer(self, components: Components) -> Components:
        return {name: self.apply_to_value(name, value) for name, value in components.items()}

    def apply_to_view(self, view: FingerprintView) -> FingerprintView:
        """Return `view` with any unkeyed hashes keyed. Release 0.1.0 stored and exported such views."""
        if (behavior := self.apply_to_layer(view.behavior)) == view.behavior:
            return view
        return replace(view, digest=canonical.compute_digest(behavior, view.runtime), behavior=behavior)

    def apply_to_change(self, change: ComponentChange) -> ComponentChange:
        """Return `change` with any unkeyed hashes keyed, also where its text abbreviates them."""
        values, text = {}, change.text
        for field, value in ("before", change.before), ("after", change.after):
            if value and is_hashed(change.component, value):
                values[field] = self.apply_to_value(change.component, value)
                for part in value.split(VALUE_SEPARATOR):
                    text = text.replace(part[:12], self.apply_to_hash(part)[:12])
        return replace(change, text=text, **values)

    def encrypt(self, plaintext: bytes) -> str:
        """Encrypt deterministically, so that exporting the same baseline twice gives the same file."""
        return b64encode(self._create_cipher().encrypt(plaintext, None)).decode()

    def decrypt(self, ciphertext: str) -> bytes | None:
        """Return the plaintext, or `None` if `ciphertext` was not encrypted with this key."""
        from cryptography.exceptions import InvalidTag

        try:
            return self._create_cipher().decrypt(b64decode(ciphertext), None)
        except InvalidTag, ValueError:
            return None

    def _create_cipher(self) -> AESSIV:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # Slow to import, and rarely needed.

        return AESSIV(self._compute_mac("encryption"))

    def _compute_mac(self, message: str) -> bytes:
        return hmac.digest(self._secret, message.encode(errors="replace"), "sha256")


def is_hashed(component: str, value: str) -> bool:
    """Return whether `value` is a hash of text from the telemetry, or is derived from one."""
    is_literal = value in (canonical.OFFERED, canonical.ABSENT, canonical.MASKED_VALUE)
    return not is_literal and _HASHED_COMPONENT.fullmatch(component) is not None


def get_key_id(value: str) -> str | None:
    match = _KEYED_HASH.match(value)
    return match[1] if match else None


def find_key_mismatches(old: Components, new: Components) -> list[str]:
    """Return the components whose hashes have different keys, and therefore cannot be compared."""
    key_ids = ((name, get_key_id(old[name]), get_key_id(new[name])) for name in sorted(old.keys() & new.keys()))
    return [name for name, old_id, new_id in key_ids if old_id and new_id and old_id != new_id]


def describe_key_mismatch(components: list[str]) -> str:
    names = components[0] if len(components) == 1 else f"{components[0]} and {len(components) - 1} more"
    return f"Hashes under different keys cannot be compared ({names}). Give both sides the same fingerprint.key."
