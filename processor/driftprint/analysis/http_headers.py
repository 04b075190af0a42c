"""Parses the values of `--header`."""

import re
from collections.abc import Iterable

from driftprint.model.errors import InputError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+")


def parse_headers(headers: Iterable[str]) -> dict[str, str]:
    parsed = {}
    for number, header in enumerate(headers, 1):
        name, colon, value = header.partition(":")
        if not (_HEADER_NAME.fullmatch(name.strip()) and colon and header.isascii() and header.isprintable()):
            # The value is not quoted, since it may be a credential.
            raise InputError(f"--header number {number} must have the form `Name: value`, in printable ASCII")
        parsed[name.strip()] = value.strip()
    return parsed
