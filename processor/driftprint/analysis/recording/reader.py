"""Reads the tool calls of recorded runs with their arguments and results, which are never written anywhere."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from driftprint.analysis.offline import read_runs_with_content
from driftprint.config.root import Settings
from driftprint.model.content import RunContent
from driftprint.model.errors import InputError
from driftprint.model.run import Run

CAPTURE_ADVICE = "Record with content capture on: see docs/telemetry.md for your library's setting."


class RecordedRun(NamedTuple):
    run: Run
    content: RunContent


def read_recording(
    files: Sequence[Path], settings: Settings, on_warning: Callable[[str], None], agent: str | None, trace: str | None
) -> list[RecordedRun]:
    """Return the runs that called tools, oldest first, filtered by `agent` name and by the trace id prefix `trace`."""
    recording, agents = [], set()
    for run, content in read_runs_with_content(files, settings, on_warning):
        agents.add(str(run.agent))
        matches_trace = run.trace_id.hex().startswith((trace or "").lower())
        if agent in (None, run.agent.name, str(run.agent)) and matches_trace and content and content.tool_payloads:
            recording.append(RecordedRun(run, content))
    if not agents:
        raise InputError("The recording contains no agent runs.")
    if not recording and (agent or trace):
        raise InputError(
            f"No run with tool calls matches --agent and --trace. The agents are: {', '.join(sorted(agents)[:20])}."
        )
    if not recording:
        raise InputError(f"The recording shows no tool calls. {CAPTURE_ADVICE}")
    return sorted(recording, key=lambda recorded: recorded.run.start)
