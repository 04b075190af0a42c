"""The command installed from a wheel and from a git URL, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, require_program
from tests.support.spans import make_agent_spans, make_trace_request, write_requests

pytestmark = pytest.mark.slow


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, which omits the files that git ignores."""
    directory = tmp_path_factory.mktemp("repository")
    caches = shutil.ignore_patterns(".git", ".venv", ".*_cache", ".hypothesis", "__pycache__", "dist")
    shutil.copytree(ROOT, directory, dirs_exist_ok=True, ignore=caches)
    git = (
        require_program("git"),
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (["init"], ["add", "--all"], ["commit", "--message=All"]):
        run_command(*git, *step, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    run_command(sys.executable, "-m", "venv", directory, cwd=directory)
    return directory


def build_wheel(repository):
    """`build` makes the wheel from the source distribution, which tests that too."""
    run_command(sys.executable, "-m", "build", cwd=repository)
    [file] = (repository / "dist").glob("*.whl")
    return file


def build_git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, build_git_url])
def test_the_installed_command_analyzes_traces(source, repository, environment, tmp_path):
    pip, driftprint = environment / "bin/pip", environment / "bin/driftprint"
    run_command(pip, "uninstall", "--yes", "driftprint", cwd=tmp_path)
    run_command(
        pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source(repository), cwd=tmp_path
    )

    [installed] = environment.glob("lib/*/site-packages/driftprint")
    assert list_files(installed) == list_files(repository / "processor/driftprint")

    write_requests(
        tmp_path / "traces.jsonl", [make_trace_request(make_agent_spans("look save", agent="clerk")) for _ in range(30)]
    )
    runs = [
        json.loads(line)
        for line in run_command(driftprint, "runs", "traces.jsonl", "--json", cwd=tmp_path).splitlines()
    ]
    assert [[call["name"] for call in run["tool_calls"]] for run in runs] == [["look", "save"]] * 30

    assert "look → save" in run_command(driftprint, "analyze", "traces.jsonl", "--html", "report.html", cwd=tmp_path)
    assert "clerk" in (tmp_path / "report.html").read_text()
    assert "drop_table" in run_command(driftprint, "demo", cwd=tmp_path)


def list_files(package):
    return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}
