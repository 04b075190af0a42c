"""DSSE envelopes: https://github.com/secure-systems-lab/dsse/blob/master/protocol.md"""

import json
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from msgspec import Struct

from driftprint.analysis.admission.file_io import read_small_file
from driftprint.model.errors import InputError
from driftprint.translator.otlp.json_values import decode_base64

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey
PublicKey = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey

_MAX_SIGNATURES = 16
_HASH_BY_CURVE_SIZE = {384: hashes.SHA384(), 521: hashes.SHA512()}


class DsseSignature(Struct):
    sig: str
    keyid: str | None = None


class DsseEnvelope(Struct, rename="camel"):
    payload_type: str
    payload: str
    signatures: list[DsseSignature]


def encode_pae(payload_type: str, payload: bytes) -> bytes:
    """Return DSSE's pre-authentication encoding, which is the message that gets signed."""
    encoded_type = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(encoded_type), encoded_type, len(payload), payload)


def sign_payload(payload_type: str, payload: bytes, key: PrivateKey) -> DsseEnvelope:
    message = encode_pae(payload_type, payload)
    if isinstance(key, ed25519.Ed25519PrivateKey):
        signature = key.sign(message)
    else:
        signature = key.sign(message, _make_ecdsa(key.curve))
    public_der = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    entry = DsseSignature(b64encode(signature).decode(), sha256(public_der).hexdigest())
    return DsseEnvelope(payload_type, b64encode(payload).decode(), [entry])


def verify_envelope(envelope: DsseEnvelope, key: PublicKey) -> bytes | None:
    """Return the payload if `key` signed it. `keyid` is unauthenticated, so every signature is tried."""
    try:
        payload = decode_base64(envelope.payload)
        signatures = [decode_base64(signature.sig) for signature in envelope.signatures]
    except ValueError:
        return None
    message = encode_pae(envelope.payload_type, payload)
    return payload if any(_is_valid_signature(signature, message, key) for signature in signatures) else None


def parse_envelope(data: bytes, source: str) -> DsseEnvelope:
    try:
        envelope = msgspec.json.decode(data.decode(json.detect_encoding(data)), type=DsseEnvelope)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not a DSSE envelope: {error}") from None
    if len(envelope.signatures) > _MAX_SIGNATURES:
        raise InputError(f"{source}: has {len(envelope.signatures)} signatures, the limit is {_MAX_SIGNATURES}")
    return envelope


def read_private_key(file: Path, password_file: Path | None = None) -> PrivateKey:
    password = read_small_file(password_file).rstrip(b"\r\n") if password_file else None
    try:
        key = serialization.load_pem_private_key(read_small_file(file), password)
    except TypeError:
        raise InputError(f"{file}: --password-file must be given if and only if the key is encrypted") from None
    except ValueError, UnsupportedAlgorithm:
        raise InputError(
            f"{file}: not a private key in PEM{', or the password is wrong' if password else ''}"
        ) from None
    if not isinstance(key, PrivateKey):
        raise InputError(
            f"{file}: the key must be Ed25519 or ECDSA. Create one with: openssl genpkey -algorithm ed25519"
        )
    return key


def read_public_key(file: Path) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(read_small_file(file))
    except ValueError, UnsupportedAlgorithm:
        raise InputError(
            f"{file}: not a public key in PEM. Get it with: openssl pkey -pubout -in PRIVATE_KEY"
        ) from None
    if not isinstance(key, PublicKey):
        raise InputError(f"{file}: the key must be Ed25519 or ECDSA")
    return key


def _make_ecdsa(curve: ec.EllipticCurve) -> ec.ECDSA:
    return ec.ECDSA(_HASH_BY_CURVE_SIZE.get(curve.key_size, hashes.SHA256()))


def _is_valid_signature(signature: bytes, message: bytes, key: PublicKey) -> bool:
    try:
        if isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, message)
        else:
            key.verify(signature, message, _make_ecdsa(key.curve))
    except InvalidSignature:
        return False
    return True
