"""Runs the commands in the manual, and loads its settings. `test_getting_started.py` runs that page."""

import ast
import json
import re
import shlex
import shutil
import time
import tomllib
from contextlib import nullcontext

import pytest
import tree_sitter_bash
import typer
import yaml
from tree_sitter import Language, Parser

from driftprint.cli.main import app
from driftprint.config.load import load_settings
from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from tests.support import traffic
from tests.support.docs import PAGES, list_blocks, run_script
from tests.support.programs import ROOT, require_program
from tests.support.service import ServiceProcess

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

LOCAL_PROGRAMS = {"driftprint", "curl", "jq", "openssl", "cat"}
UNBOUNDED_COMMANDS = {"controller", "demo", "freeze", "probe", "record", "replay", "serve", "worker"}
"""They run until stopped or need an agent, so only their arguments are checked here. Each has end-to-end tests."""
PLACEHOLDER = re.compile(r"://(?!127\.0\.0\.1:9464)|\$[A-Z]|~/|\.\.\.|old/ new/")
"""Matches a statement that names another host, or something that only its reader has."""
TRACE_FILES = [
    *("traces.jsonl", "logs.jsonl", "baseline.jsonl", "candidate.jsonl"),
    *("traces.pb", "main.pb", "branch.pb", "evaluation-run.pb", "careful.pb", "aggressive.pb"),
]
PATHS = {"/var/lib/driftprint": "stopped", "/var/lib/otelcol/": "", "/backups/": ""}
PARSER = Parser(Language(tree_sitter_bash.language()))


def list_statements(page):
    scripts = list_blocks(page, "sh")
    for transcript in list_blocks(page, "console", "text", ""):
        scripts += re.findall(r"^\$ ((?:.*\\\n)*.*)", transcript, re.MULTILINE)
    return [node for script in scripts for node in PARSER.parse(script.encode()).root_node.named_children]


def list_commands(node):
    """Return the words of each simple command in `node`."""
    commands = [command for child in node.children for command in list_commands(child)]
    if node.type == "command":
        words = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
        commands.append([" ".join(shlex.split(word.text.decode())) for word in words])
    return commands


def is_runnable(statement):
    commands = list_commands(statement)
    return (
        commands
        and all(program in LOCAL_PROGRAMS for program, *_ in commands)
        and not any(words[0] == "driftprint" and words[1] in UNBOUNDED_COMMANDS for words in commands)
        and not PLACEHOLDER.search(statement.text.decode())
    )


RUNNABLE_PAGES = [
    page for page in PAGES if page.name != "getting-started.md" and any(map(is_runnable, list_statements(page)))
]


def parse_arguments(command, arguments):
    while hasattr(command, "commands") and not arguments[0].startswith("-"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_parser(typer.Context(command)).parse_args(arguments)


@each_page
def test_commands_have_valid_syntax_and_options(page):
    root_command = typer.main.get_command(app)
    for statement in list_statements(page):
        assert not statement.has_error, statement.text
        for words in list_commands(statement):
            if words[0] == "driftprint" and "--help" not in words:
                assert parse_arguments(root_command, words[1:])


@each_page
def test_structured_snippets_load(page, tmp_path):
    for language, parse in {"json": json.loads, "toml": tomllib.loads, "python": ast.parse}.items():
        assert all(map(parse, list_blocks(page, language)))
    for text in list_blocks(page, "yaml"):
        if "entry_point:" in text:
            continue  # It needs the package that the page describes.
        first_document, *_ = yaml.safe_load_all(text)
        if isinstance(first_document, dict) and first_document.keys() <= set(Settings.__struct_fields__):
            for name in re.findall(r"[\w-]+\.py\b", text):
                (tmp_path / name).touch()
            (tmp_path / "driftprint.yaml").write_text(text)
            assert isinstance(load_settings(tmp_path / "driftprint.yaml"), Settings)


def generate_requests():
    """Return the traffic of two agents that drift in their last 30 runs."""
    start = time.time_ns() - 300 * 60 * SECOND
    spans = (
        span
        for index in range(200)
        for number, agent in enumerate(["migrator", "support-agent"], 2 * index)
        for span in traffic.encode_run_spans(
            "inspect backup migrate" if index < 170 else "drop_table", agent, number, start + index * 60 * SECOND
        )
    )
    return list(traffic.batch_requests(spans))


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """The files that the manual names, and the data directory of a stopped service."""
    directory, requests = tmp_path_factory.mktemp("manual"), generate_requests()
    with ServiceProcess(directory / "service") as service:
        for request in requests:
            service.send_grpc(request)
        service.wait_for_runs(400)
        assert service.stop() == 0
    (directory / "traces").mkdir()
    (directory / "traces/agents.pb").write_bytes(b"".join(len(body).to_bytes(4) + body for body in requests))
    for name in TRACE_FILES:
        shutil.copy(directory / "traces/agents.pb", directory / name)  # Formats are detected by content.
    (directory / "driftprint.yaml").touch()
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_commands_run(page, template_directory, tmp_path):
    """Exit code 2 is bad usage or input. 1 and 3 are results."""
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    shutil.copytree(tmp_path / "service/data", tmp_path / "stopped")
    (tmp_path / ".local/share").mkdir(parents=True)
    (tmp_path / ".local/share/driftprint").symlink_to(tmp_path / "service/data")
    for name in "config", "examples":
        (tmp_path / name).symlink_to(ROOT / name)
    statements = list(filter(is_runnable, list_statements(page)))
    programs = {program for statement in statements for program, *_ in list_commands(statement)} - {"driftprint"}
    for program in programs:
        require_program(program)
    service = ServiceProcess(tmp_path / "service")
    with service if re.search(r"baseline \w|backfill|:9464", page.read_text()) else nullcontext():
        for statement in statements:
            script = statement.text.decode()
            for path, replacement in PATHS.items():
                script = script.replace(path, replacement)
            exit_code, output = run_script(
                script, tmp_path, {4317: service.grpc, 4318: service.http, 9464: service.web}
            )
            assert exit_code in ((0, 1, 3) if "driftprint " in script else (0,)), f"{script}\n{output}"
            assert "Traceback" not in output
