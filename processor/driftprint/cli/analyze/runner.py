"""Runs the pipeline on trace files and writes the requested output files."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from driftprint.analysis import offline
from driftprint.cli.analyze.summary import AgentSummary, SummaryBuilder
from driftprint.config.root import Settings
from driftprint.exporter.events.file import EventFile
from driftprint.exporter.events.render import render_requests
from driftprint.model.errors import InputError
from driftprint.model.text import format_count
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.receiver.files.reader import list_files


def summarize_files(
    paths: Sequence[Path],
    settings: Settings,
    events_path: Path | None,
    html_path: Path | None,
    on_warning: offline.WarningCallback,
    on_progress: offline.ProgressCallback,
) -> list[AgentSummary]:
    """Analyze `paths` and return one summary for each agent. Output paths are validated before any input is read."""
    input_files = list_files(paths)
    for output_path in filter(None, (events_path, html_path)):
        _validate_output_path(output_path, input_files)
    profiler, builder = Profiler(settings), SummaryBuilder()
    with ExitStack() as stack:
        event_file = stack.enter_context(EventFile(events_path)) if events_path else None
        html_report = None
        if html_path:
            from driftprint.server.web.html_report import HtmlReport

            html_report = stack.enter_context(HtmlReport(settings))
        for outcome in offline.analyze_files(input_files, settings, profiler, on_warning, on_progress):
            builder.add_outcome(outcome)
            if event_file:
                for request, _ in render_requests(outcome, settings):
                    event_file.write(request)
            if html_report:
                html_report.add_outcome(outcome)
        if html_report and html_path:
            html_report.write_file(html_path, profiler.get_views())
    for limit, count in profiler.limits_reached.items():
        on_warning(f"limits.{limit} was reached {format_count(count, 'time')}, so the report is incomplete")
    return builder.build_summaries(profiler.get_views())


def _validate_output_path(path: Path, input_files: list[Path]) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path}: directory {path.parent} does not exist")
    if path.resolve() in map(Path.resolve, input_files):
        raise InputError(f"{path} is an input file and would be overwritten. Choose another output path.")
