"""Turns one prompt of a coding agent's transcript into the spans that its telemetry would give."""

from dataclasses import dataclass, field

from driftprint.receiver.files.adapters.builder import JsonObject, build_ids, build_request, build_span
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.coding_agents.adapter import describe_run, describe_tool_call
from driftprint.translator.otlp.signal import Signal


@dataclass
class TranscriptCall:
    start_time: int
    end_time: int
    attributes: JsonObject
    failed: bool = False


@dataclass
class TranscriptRun:
    """`id` must be the same wherever the prompt recurs, as in a resumed session, so that the run is counted once."""

    id: str
    product: str
    version: str | None
    session_id: str
    agent: str
    prompt: str
    start_time: int
    end_time: int = 0
    model_calls: dict[str, TranscriptCall] = field(default_factory=dict)
    tool_calls: dict[str, TranscriptCall] = field(default_factory=dict)

    def add_model_call(self, call_id: str, time: int) -> TranscriptCall:
        """Return the call with `call_id`. A new one lasts from the previous record until `time`."""
        if call_id not in self.model_calls:
            self.model_calls[call_id] = TranscriptCall(self._advance_time(0), self._advance_time(time), {})
        return self.model_calls[call_id]

    def add_tool_call(self, call_id: str, name: str, arguments: str, time: int) -> None:
        attributes = describe_tool_call(self.session_id, name=name, call_id=call_id, arguments=arguments)
        self.tool_calls.setdefault(call_id, TranscriptCall(self._advance_time(time), self.end_time, attributes))

    def complete_tool_call(self, call_id: str, time: int, failed: bool) -> None:
        if call := self.tool_calls.get(call_id):
            call.end_time, call.failed = self._advance_time(time), failed

    def build_requests(self) -> list[FileRequest]:
        """Return the run's trace, or nothing if the prompt was a local command that reached no model."""
        if not self.model_calls:
            return []
        spans = [
            build_span(
                build_ids(self.id, f"{operation} {call_id}", self.id),
                operation,
                call.start_time,
                call.end_time,
                call.attributes,
                call.failed,
            )
            for operation, calls in (("chat", self.model_calls), ("execute_tool", self.tool_calls))
            for call_id, call in calls.items()
        ]
        attributes = describe_run(self.session_id, self.agent, self.prompt)
        spans.append(
            build_span(build_ids(self.id, self.id), "invoke_agent", self.start_time, self.end_time, attributes)
        )
        resource = {"service.name": self.product, "service.version": self.version}
        return [build_request(Signal.TRACES, spans, resource, {"name": "driftprint.transcript"})]

    def _advance_time(self, time: int) -> int:
        """Return a strictly increasing time. Records often share a millisecond, and turns depend on their order."""
        self.end_time = max(self.start_time, self.end_time + 1, time)
        return self.end_time
