"""Claude Code's transcripts, in `~/.claude/projects`."""

from driftprint.receiver.files.adapters.builder import JsonObject, format_json, parse_time
from driftprint.receiver.files.adapters.transcript import TranscriptRun
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.coding_agents.adapter import describe_model_call

_PRODUCT = "claude-code"
_NOT_PROMPTS = ("[Request interrupted", "<local-command-", "<system-reminder>")
_INPUT_TOKEN_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class ClaudeCodeTranscript:
    def __init__(self) -> None:
        self._runs_by_thread: dict[str, TranscriptRun] = {}
        self._threads_by_uuid: dict[str | None, str] = {}

    def add_record(self, record: JsonObject) -> list[FileRequest]:
        """Return the runs that `record` completes."""
        thread = ""
        if record.get("isSidechain") and "uuid" in record:
            # Older releases interleave sub-agents in the main file, without an `agentId`.
            thread = record.get("agentId") or self._threads_by_uuid.get(record.get("parentUuid")) or record["uuid"]
            self._threads_by_uuid[record["uuid"]] = thread
        if record["type"] not in ("user", "assistant"):
            return []
        content, time = record["message"]["content"], parse_time(record["timestamp"])
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        run = self._runs_by_thread.get(thread)
        if record["type"] == "assistant":
            self._add_response(run or self._start_run(thread, record, ""), record, blocks, time)
        elif results := [block for block in blocks if block["type"] == "tool_result"]:
            for result in results:
                if run:
                    run.complete_tool_call(result["tool_use_id"], time, bool(result.get("is_error")))
        elif not (record.get("isMeta") or record.get("isCompactSummary")):
            texts = [block["text"] for block in blocks if block["type"] == "text"]
            if (prompt_parts := [text for text in texts if not text.startswith(_NOT_PROMPTS)]) or not texts:
                self._start_run(thread, record, "\n".join(prompt_parts))
                return run.build_requests() if run else []
        return []

    def close(self) -> list[FileRequest]:
        return [request for run in self._runs_by_thread.values() for request in run.build_requests()]

    def _start_run(self, thread: str, record: JsonObject, prompt: str) -> TranscriptRun:
        agent, time = f"{_PRODUCT}:subagent" if thread else _PRODUCT, parse_time(record["timestamp"])
        run = TranscriptRun(record["uuid"], _PRODUCT, record.get("version"), record["sessionId"], agent, prompt, time)
        self._runs_by_thread[thread] = run
        return run

    def _add_response(self, run: TranscriptRun, record: JsonObject, blocks: list[JsonObject], time: int) -> None:
        """Each content block of a response is a record of its own, and the last has the final usage."""
        message = record["message"]
        is_synthetic = message.get("model") == "<synthetic>"
        if is_synthetic and not record.get("isApiErrorMessage"):
            return
        if record.get("isSidechain") and (agent_type := record.get("attributionAgent")):
            run.agent = f"{_PRODUCT}:{agent_type}"
        usage = {} if is_synthetic else message.get("usage") or {}
        call = run.add_model_call(message.get("id") or record["uuid"], time)
        call.failed = is_synthetic
        call.attributes = describe_model_call(
            run.session_id,
            model="" if is_synthetic else record.get("requestedModel") or message.get("model") or "",
            input_tokens=sum(usage.get(key) or 0 for key in _INPUT_TOKEN_KEYS) if usage else None,
            output_tokens=usage.get("output_tokens"),
            finish_reason="" if is_synthetic else message.get("stop_reason") or "",
        )
        for block in blocks:
            if block["type"] == "tool_use":
                run.add_tool_call(block["id"], block["name"] or "unnamed", format_json(block.get("input")) or "", time)
