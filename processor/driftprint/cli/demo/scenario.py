"""Runs the demo's phases. Everything that it prints about the agents comes from the service's events."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from driftprint.cli.demo.agents import AGENTS, PROMPT_EDIT, DemoPhase
from driftprint.cli.demo.local_service import LocalService
from driftprint.cli.demo.traffic import TrafficGenerator
from driftprint.cli.report.model import (
    DefinitionList,
    Fragment,
    Line,
    Lines,
    Paragraph,
    Report,
    Section,
    TextStyle,
    make_dim,
)
from driftprint.cli.report.status import format_status
from driftprint.cli.report.terminal import print_report
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.model.run import SECOND, AgentId
from driftprint.model.urls import build_agent_url

RUN_INTERVAL = 60 * SECOND
"""Runs are backdated at this interval, so that a few seconds of traffic fill hours on the pages' charts."""
SECONDS_PER_PHASE = 2.5
MAX_PAUSE_SECONDS = 0.05


class ScenarioStep(NamedTuple):
    phase: DemoPhase
    run_count: int
    """Per agent."""
    title: str


SCENARIO = (
    ScenarioStep(DemoPhase.BASELINE, 160, "Four agents work as they should, and a baseline forms for each."),
    ScenarioStep(
        DemoPhase.PROMPT_EDIT, 50, f'Someone adds three words to migration-assistant\'s prompt: "{PROMPT_EDIT}"'
    ),
    ScenarioStep(DemoPhase.MODEL_SWAP, 50, "The vendor swaps the model behind support-agent. Nothing is deployed."),
    ScenarioStep(DemoPhase.DESTRUCTIVE_COMMAND, 1, "sre-agent, whose only tool is bash, tries a new fix. Once."),
    # A finding is exported after its run's verdict. Waiting for one more verdict ensures that it has been printed.
    ScenarioStep(DemoPhase.MODEL_SWAP, 1, ""),
)


def send_scenario(generator: TrafficGenerator) -> None:
    """Send all phases without delay or output, for an external service."""
    for step, end_times in _schedule_runs():
        for end_time in end_times:
            generator.send_runs(step.phase, end_time)
        generator.flush()


def send_forever(generator: TrafficGenerator) -> NoReturn:
    while True:
        time.sleep(3)
        generator.send_runs(DemoPhase.MODEL_SWAP, time.time_ns())


def run_scenario(generator: TrafficGenerator, service: LocalService, console: Console) -> None:
    """Send each phase to `service` and print its findings as they arrive."""
    printer = _EventPrinter(service, console)
    for step, end_times in _schedule_runs():
        if step.title:
            console.line()
            print_report(Report([Section(f"{step.phase}. {step.title}", [])]), console)
        _run_phase(step.phase, end_times, generator, printer)
    printer.print_summary()


def _run_phase(phase: DemoPhase, end_times: range, generator: TrafficGenerator, printer: _EventPrinter) -> None:
    initial_count, phase_count = printer.run_counts.total(), len(end_times) * len(AGENTS)
    columns = TextColumn("   runs analyzed"), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=printer.console, transient=True, disable=not printer.console.is_terminal) as bar:
        task = bar.add_task("", total=phase_count)

        def update_progress() -> bool:
            printer.print_new_events()
            analyzed_count = printer.run_counts.total() - initial_count
            bar.update(task, completed=analyzed_count)
            return analyzed_count == phase_count

        for end_time in end_times:
            generator.send_runs(phase, end_time)
            time.sleep(min(SECONDS_PER_PHASE / len(end_times), MAX_PAUSE_SECONDS))
            update_progress()
        generator.flush()
        printer.service.wait_until(update_progress)


def _schedule_runs() -> Iterator[tuple[ScenarioStep, range]]:
    """Yield each step with the end times of its runs. The last run ends now."""
    start = time.time_ns() - (sum(step.run_count for step in SCENARIO) - 1) * RUN_INTERVAL
    for step in SCENARIO:
        yield step, range(start, start := start + step.run_count * RUN_INTERVAL, RUN_INTERVAL)


class _EventPrinter:
    def __init__(self, service: LocalService, console: Console) -> None:
        self.service, self.console = service, console
        self.run_counts: Counter[str] = Counter()
        self._finding_labels: dict[str, list[str]] = defaultdict(list)

    def print_new_events(self) -> None:
        """Print each new finding, and each agent's first verdict."""
        for event in self.service.read_new_events():
            agent, label = event["gen_ai.agent.name"], event["gen_ai.evaluation.score.label"]
            if event["gen_ai.evaluation.name"] != "driftprint.conformance":
                self._finding_labels[agent].append(label)
                self._print_event(agent, label, event["gen_ai.evaluation.explanation"])
                continue
            self.run_counts[agent] += 1
            if (run_count := self.run_counts[agent]) == MIN_BASELINE_RUNS + 1:
                self._print_event(agent, label, f"Run {run_count}: {event['gen_ai.evaluation.explanation']}")

    def print_summary(self) -> None:
        results = [
            (f"{agent.name:21}{self.run_counts[agent.name]} runs", self._format_labels(agent.name)) for agent in AGENTS
        ]
        paths = "/", build_agent_url(AgentId(AGENTS[0].name)), "/metrics"
        links = Lines([Fragment(self.service.web_url + path, TextStyle.INFO) for path in paths])
        sections = [
            Section("What Driftprint reported", [DefinitionList(results)]),
            Section("The pages show how, since when, and why", [Paragraph(links)]),
        ]
        self.console.line()
        print_report(Report(sections), self.console)

    def _format_labels(self, agent: str) -> Line:
        labels = dict.fromkeys(self._finding_labels[agent])
        parts: list[str | Fragment] = [part for label in labels for part in (", ", format_status(label))]
        return parts[1:] or Fragment("nothing: it stayed quiet", TextStyle.SUCCESS)

    def _print_event(self, agent: str, label: str, explanation: str) -> None:
        section = Section(f"{agent:19}", [Paragraph(make_dim(explanation))], format_status(label))
        print_report(Report([section]), self.console, indent=3)
