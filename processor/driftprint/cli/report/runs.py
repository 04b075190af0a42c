"""Builds the report and the JSON records of `driftprint runs`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from driftprint.cli.report.model import Column, DefinitionList, Report, Section, Table, make_dim
from driftprint.config.root import Settings
from driftprint.detection.fingerprint.fingerprinter import compute_final_digests
from driftprint.detection.signature.path_format import format_path
from driftprint.model.run import SECOND, AgentId, Run
from driftprint.model.text import format_count, format_timestamp, shorten_digest
from driftprint.pipeline.assembly.stage_output import RUN_SORT_KEY
from driftprint.translator.coverage import Coverage

_COLUMNS = (
    *map(Column, ("Start (UTC)", "Trace", "Agent", "Fingerprint")),
    *(Column(header, numeric=True) for header in ("Calls", "In", "Out")),
    Column("Tools"),
)


class RunListing:
    """Runs in order of start time, with each run's fingerprint digest and each agent's telemetry coverage."""

    def __init__(self, runs: Iterable[Run], settings: Settings) -> None:
        self.runs = sorted(runs, key=RUN_SORT_KEY)
        runs_by_agent: dict[AgentId, list[Run]] = defaultdict(list)
        for run in self.runs:
            runs_by_agent[run.agent].append(run)
        self.coverage: dict[AgentId, Coverage] = defaultdict(Coverage)
        digests_by_agent = {}
        for agent, agent_runs in runs_by_agent.items():
            self.coverage[agent].record_runs(agent_runs)
            digests_by_agent[agent] = iter(compute_final_digests(agent_runs, settings.get_agent_settings(agent)))
        self.fingerprints = [next(digests_by_agent[run.agent]) for run in self.runs]

    def to_records(self) -> Iterator[dict[str, Any]]:
        return map(_build_record, self.runs, self.fingerprints, strict=True)

    def build_report(self) -> Report:
        table = Table(_COLUMNS, list(map(_build_row, self.runs, self.fingerprints, strict=True)), line_oriented=True)
        return Report([table, *(_describe_coverage(*entry) for entry in sorted(self.coverage.items()))])


def _build_record(run: Run, fingerprint: str) -> dict[str, Any]:
    tool_calls = [
        {
            "name": call.name,
            "failed": call.failed,
            "turn": number,
            "arguments": call.arguments,
            "result": call.result,
            "actions": call.actions and [{"name": action.name, "risk": action.risk} for action in call.actions],
        }
        for number, turn in enumerate(run.path.turns or (), 1)
        for call in turn
    ]
    vendors = dict.fromkeys(vendor.fingerprint for vendor in run.turn_vendors if vendor and vendor.fingerprint)
    return {
        "trace_id": run.trace_id.hex(),
        "span_id": run.span_id.hex(),
        "agent": run.agent.name,
        "namespace": run.agent.namespace,
        "service": run.service,
        "conversation_id": run.conversation_id,
        "start_time_unix_nano": run.start,
        "duration_seconds": (run.end - run.start) / SECOND,
        "tool_calls": None if run.path.turns is None else tool_calls,
        "ending": run.path.ending,
        "model_calls": run.model_calls,
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "reasoning_tokens": run.reasoning_tokens,
        "fingerprint": fingerprint,
        "vendor_fingerprints": list(vendors) or None,
    }


def _build_row(run: Run, fingerprint: str) -> tuple[str, ...]:
    counts = run.model_calls, run.input_tokens, run.output_tokens
    return (
        format_timestamp(run.start).removesuffix(" UTC"),
        run.trace_id.hex(),
        str(run.agent),
        shorten_digest(fingerprint),
        *("?" if count is None else f"{count:,}" for count in counts),
        format_path(run.path),
    )


def _describe_coverage(agent: AgentId, coverage: Coverage) -> Section:
    entries = [(make_dim("shows"), ", ".join(coverage.available_fields))] if coverage.available_fields else []
    entries += [(make_dim("lacks"), gap) for gap in coverage.gaps]
    return Section(f"{agent}: {format_count(coverage.run_count, 'run')}", [DefinitionList(entries)])
