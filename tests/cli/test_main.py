import subprocess
import sys

import typer

from driftprint.cli.main import app

RELEASED_PARAMETERS = {
    "admit": "OLD NEW --json",
    "agents": "[AGENT] --json --data-dir --url --client-cert --config",
    "analyze": "FILE... --json --events --html --gate --config",
    "attest": "PROFILE --key --password-file",
    "backup": "DIR --data-dir --config",
    "baseline accept": "AGENT --reason -m --url --client-cert --config",
    "baseline export": "AGENT [FILE] --url --client-cert --config",
    "baseline forget": "AGENT --reason -m --url --client-cert --config",
    "baseline import": "FILE --agent --reason -m --url --client-cert --config",
    "baseline log": "AGENT --json --url --client-cert --config",
    "baseline pin": "AGENT --since --until --reason -m --url --client-cert --config",
    "baseline reset": "AGENT --reason -m --url --client-cert --config",
    "check-config": "[FILE] --config",
    "demo": "--keep --no-keep --web --to",
    "diff": "BASELINE CANDIDATE --strict --lenient --agent --json --markdown --junit --config",
    "forensics": "[AGENT] --since --until --vendor --all --json --csv --data-dir --config",
    "freeze": "FILE... --http --agent --trace --config",
    "profile": "AGENT [FILE]... --data-dir --config",
    "replay": "FILE... --server --allow-writes --allow --skip --header --timeout --agent --trace --json --config",
    "runs": "FILE... --json --config",
    "serve": "--config --data-dir --grpc --http --web --forward --events",
    "verify": "ATTESTATION --key --agent --fingerprint --profile --healthy --json",
    "worker": "--config --data-dir --brokers --history --web --events",
}


def test_released_commands_and_parameters_still_exist():
    for command_path, expected in RELEASED_PARAMETERS.items():
        command = typer.main.get_command(app)
        for name in command_path.split():
            command = command.commands[name]
        names = {name for entry in command.params for name in (entry.metavar, *entry.opts, *entry.secondary_opts)}
        assert set(expected.split()) <= names, command_path


def test_help_imports_no_command_implementation():
    command = [sys.executable, "-X", "importtime", "-m", "driftprint", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert {name.split(".")[1] for name in modules if name.startswith("driftprint.")} == {"cli", "model"}
    assert not modules & {"grpc", "httpx", "msgspec", "numpy", "polars", "rich.console"}
