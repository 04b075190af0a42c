"""Mock tools that respond to each call with the recorded result of the same call."""

import json
from collections import deque
from typing import Any

from rapidfuzz.process import extractOne

from driftprint.analysis.recording.reader import CAPTURE_ADVICE, RecordedRun
from driftprint.detection.fingerprint.canonical import encode_canonical_json
from driftprint.model.content import ToolPayload
from driftprint.model.errors import InputError
from driftprint.model.text import format_count

_UNKNOWN_ARGUMENTS = ""
_MAX_COMPARED_LENGTH = 2000


class NotRecordedError(Exception):
    """The recording has no matching call. The message is returned to the agent."""


class MockTools:
    def __init__(self, recording: list[RecordedRun]) -> None:
        self.definitions: dict[str, dict[str, Any]] = {}
        """Every tool that the agent was offered, whether or not it was called."""
        self._payloads: dict[str, dict[str, deque[ToolPayload]]] = {}
        self.call_count = self.missing_result_count = 0
        for _, content in recording:
            self.definitions |= {definition["name"]: definition for definition in content.tool_definitions}
            for payload in content.tool_payloads:
                self._add_payload(payload)
        if not any(payload.result is not None for _, content in recording for payload in content.tool_payloads):
            raise InputError(f"The recording contains no tool results. {CAPTURE_ADVICE}")

    def _add_payload(self, payload: ToolPayload) -> None:
        self.definitions.setdefault(payload.name, {"name": payload.name})
        if payload.result is None and not payload.failed:
            self.missing_result_count += 1
            return
        self.call_count += 1
        key = _UNKNOWN_ARGUMENTS if payload.arguments is None else _encode_arguments(payload.arguments)
        self._payloads.setdefault(payload.name, {}).setdefault(key, deque()).append(payload)

    def get_input_schema(self, name: str) -> dict[str, Any]:
        """Return the recorded schema, or else one inferred from the recorded argument names."""
        if isinstance(declared := self.definitions[name].get("parameters"), dict):
            return declared | {"type": "object"}
        calls = (queue[0].arguments or {} for queue in self._payloads.get(name, {}).values())
        return {"type": "object", "properties": {argument: {} for call in calls for argument in call}}

    def match_call(self, name: str, arguments: dict[str, Any]) -> ToolPayload:
        """Return the next recorded result of this call. The last result repeats indefinitely."""
        if name not in self.definitions:
            raise NotRecordedError(f"the recording has no tool named {name}")
        if not (queues_by_arguments := self._payloads.get(name)):
            raise NotRecordedError(f"the recording has no result of {name}")
        key = _encode_arguments(arguments)
        if not (queue := queues_by_arguments.get(key) or queues_by_arguments.get(_UNKNOWN_ARGUMENTS)):
            differing = _diff_with_nearest(key, list(queues_by_arguments))
            raise NotRecordedError(
                f"the recording has {format_count(len(queues_by_arguments), 'other call')} of {name}, "
                f"and the nearest differs in: {', '.join(differing)}"
            )
        return queue.popleft() if len(queue) > 1 else queue[0]


def _diff_with_nearest(key: str, recorded_keys: list[str]) -> list[str]:
    """Return the names of the arguments in which `key` differs from the most similar of `recorded_keys`."""
    match = extractOne(key, recorded_keys, processor=lambda text: text[:_MAX_COMPARED_LENGTH])
    actual, nearest = json.loads(key), json.loads(match[0]) if match else {}
    return sorted(name for name in actual.keys() | nearest.keys() if actual.get(name) != nearest.get(name))


def _encode_arguments(arguments: dict[str, Any]) -> str:
    """Canonicalize `arguments`, ignoring what varies between libraries: key order, 2 versus 2.0, and null values."""
    encoded = json.dumps({name: value for name, value in arguments.items() if value is not None}, default=str)
    return encode_canonical_json(json.loads(encoded, parse_float=_parse_number))


def _parse_number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
