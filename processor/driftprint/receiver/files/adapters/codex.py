"""Codex CLI's rollout files, in `~/.codex/sessions`."""

import re

from driftprint.receiver.files.adapters.builder import JsonObject, format_json, parse_time
from driftprint.receiver.files.adapters.transcript import TranscriptCall, TranscriptRun
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.coding_agents.adapter import describe_model_call

_PRODUCT = "codex"
_FAILED_OUTPUT = re.compile(r'(?m)^(?:Process exited with code|Exit code:) -?[1-9]|"metadata":\{"exit_code":-?[1-9]')
_OUTPUT_MARGIN_LENGTH = 200
"""The exit code is in a header, or in older releases at the end of a JSON object."""


class CodexTranscript:
    """A response has no id of its own here. Its items are followed by a `token_count` event with its usage."""

    def __init__(self) -> None:
        self._session: JsonObject = {}
        self._model = self._turn_id = ""
        self._total_usage: JsonObject | None = None
        self._run: TranscriptRun | None = None
        self._open_call: TranscriptCall | None = None
        self._has_tool_output = False

    def add_record(self, record: JsonObject) -> list[FileRequest]:
        """Return the runs that `record` completes."""
        payload, time, run = record["payload"], parse_time(record["timestamp"]), self._run
        match record["type"], payload.get("type"):
            case "session_meta", _:
                self._session = self._session or payload
            case "turn_context", _:
                self._model = payload.get("model") or self._model
            case "event_msg", "task_started":
                self._turn_id = payload.get("turn_id") or ""
            case "event_msg", "user_message":
                return self._start_run(payload.get("message") or "", time)
            case "event_msg", "item_completed" if payload["item"].get("type") == "UserMessage":
                return self._start_run("\n".join(part.get("text", "") for part in payload["item"]["content"]), time)
            case "event_msg", "token_count" if payload.get("info"):
                self._add_usage(payload["info"])
            case "response_item", str(item_type) if run and payload.get("role", "assistant") == "assistant":
                self._add_item(run, item_type, payload, time)
        return []

    def close(self) -> list[FileRequest]:
        return self._run.build_requests() if self._run else []

    def _start_run(self, prompt: str, time: int) -> list[FileRequest]:
        completed, session = self.close(), self._session
        is_sub_agent = isinstance(session.get("source"), dict) and "subagent" in session["source"]
        run_id = self._turn_id if completed or not self._run else self._turn_id or self._run.id
        self._run = TranscriptRun(
            run_id or f"{session.get('id')} {time}",
            _PRODUCT,
            session.get("cli_version"),
            session.get("id") or "",
            f"{_PRODUCT}:subagent" if is_sub_agent else _PRODUCT,
            prompt,
            time,
        )
        self._open_call, self._turn_id = None, ""
        return completed

    def _add_item(self, run: TranscriptRun, item_type: str, item: JsonObject, time: int) -> None:
        if item_type.endswith("_output"):
            output = format_json(item.get("output")) or ""
            margins = f"{output[:_OUTPUT_MARGIN_LENGTH]}\n{output[-_OUTPUT_MARGIN_LENGTH:] * output.startswith('{')}"
            run.complete_tool_call(item.get("call_id") or "", time, bool(_FAILED_OUTPUT.search(margins)))
            self._has_tool_output = True
        elif (is_tool_call := item_type.endswith("_call")) or item_type in ("message", "reasoning"):
            # Without usage events, a response is known to be new when text follows a tool's output.
            if not self._open_call or (self._has_tool_output and not is_tool_call):
                self._open_model_call(run, time)
            if is_tool_call:
                arguments = item.get("arguments") or item.get("action") or {"input": item.get("input")}
                name = item.get("name") or item_type.removesuffix("_call")
                run.add_tool_call(
                    item.get("call_id") or f"{len(run.tool_calls)}", name, format_json(arguments) or "", time
                )

    def _open_model_call(self, run: TranscriptRun, time: int) -> None:
        call = self._open_call = run.add_model_call(str(len(run.model_calls)), time)
        call.attributes, self._has_tool_output = describe_model_call(run.session_id, model=self._model), False

    def _add_usage(self, info: JsonObject) -> None:
        if info.get("total_token_usage") == self._total_usage:
            return  # The event is repeated when rate limits change.
        self._total_usage, usage = info.get("total_token_usage"), info.get("last_token_usage") or {}
        if self._run and self._open_call:
            self._open_call.attributes = describe_model_call(
                self._run.session_id,
                model=self._model,
                input_tokens=usage.get("input_tokens"),
                output_tokens=usage.get("output_tokens"),
                reasoning_tokens=usage.get("reasoning_output_tokens"),
            )
        self._open_call = None
