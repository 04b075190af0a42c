"""Runs one plug-in in a subprocess, which isolates hangs, crashes and prints. Messages are JSON lines."""

import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import msgspec

from driftprint.config.evaluators import find_entry_point
from driftprint.evaluators.protocol import Evaluator, Invocation, PluginFailure, PluginReady, PluginResult


def _handle_requests(entry_point: str, lines: Iterator[bytes]) -> Iterator[PluginReady | PluginResult | PluginFailure]:
    config = msgspec.json.decode(next(lines), type=dict[str, Any])
    evaluator: Evaluator = find_entry_point(entry_point).load()(config)
    yield PluginReady(tuple(evaluator.needs))
    for line in lines:
        try:
            yield PluginResult(evaluator.evaluate(msgspec.json.decode(line, type=Invocation)))
        except Exception as error:
            traceback.print_exc()
            yield PluginFailure(type(error).__name__)


def main() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for response in _handle_requests(sys.argv[1], sys.stdin.buffer):
            # Scores are often NumPy scalars.
            pipe.write(msgspec.json.encode(response, enc_hook=lambda value: value.tolist()) + b"\n")
            pipe.flush()


if __name__ == "__main__":
    main()
