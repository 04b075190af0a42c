"""Evaluator settings written as YAML, and plug-ins installed for run test."""

from textwrap import dedent
from uuid import uuid4

from driftprint.config.load import load_settings
from driftprint.evaluators.runner import EvaluatorRunner
from driftprint.model.content import RunContent
from tests.support.runs import make_run


def write_config(directory, text):
    file = directory / "driftprint.yaml"
    file.write_text(dedent(text))
    return file


def parse_settings(directory, text):
    return load_settings(write_config(directory, text))


def make_content(answer="Done.", question="Migrate the users table.", tool_payloads=()):
    return RunContent(question, answer, tuple(tool_payloads), ())


def evaluate_contents(settings, *contents, script="look"):
    """Evaluate one run for each of `contents`, and return the results."""
    runs = [make_run(script) for _ in contents]
    by_trace = {run.trace_id: text for run, text in zip(runs, contents, strict=True)}
    with EvaluatorRunner(settings, lambda run: by_trace[run.trace_id]) as runner:
        return runner.evaluate_runs(runs)


def install_plugin(directory, monkeypatch, source, version="1.0"):
    """Install a package whose class `Judge` is an entry point, and return that entry point's name."""
    name = f"judge_{uuid4().hex}"
    metadata = directory / f"{name}-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text(f"[driftprint.evaluators]\n{name} = {name}:Judge\n")
    (directory / f"{name}.py").write_text(f"from driftprint.evaluators.protocol import Result\n{dedent(source)}")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=":")
    return name
