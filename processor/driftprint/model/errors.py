"""Exit codes, and the exception type for user errors."""

from enum import IntEnum
from importlib.util import find_spec


class ExitCode(IntEnum):
    OK = 0
    DRIFT = 1
    BAD_INPUT = 2
    INSUFFICIENT_EVIDENCE = 3


class InputError(Exception):
    """Bad usage, settings or data. The message names the cause and is shown without a traceback."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise `InputError` with the install command for `extra` unless `module` is importable."""
    if not find_spec(module):
        raise InputError(f"{purpose} needs an extra. In Driftprint's checkout, run: pip install '.[{extra}]'")
