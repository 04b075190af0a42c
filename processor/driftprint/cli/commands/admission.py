"""Commands for rollout approval: `admit`, `profile`, `attest`, `verify` and `controller`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from driftprint.cli.console import print_error, track_progress
from driftprint.cli.options import ConfigOption, DataDirectoryOption, JsonOption
from driftprint.model.errors import ExitCode, InputError, require_extra
from driftprint.model.text import escape_nonprintable, format_count

app = typer.Typer()


@app.command("admit")
def admit_manifests(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="The manifests in use: a file, a directory, or - for stdin.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The manifests to roll out.")],
    as_json: JsonOption = False,
) -> None:
    """Decide how much testing a change of kagent manifests requires.

    Exits with 0 to carry the profiles forward, 3 for a probe, and 1 for a full re-evaluation.
    """
    import msgspec

    from driftprint.analysis.admission.decision import decide_admission, get_exit_code
    from driftprint.config.local_key import load_local_settings

    decisions = decide_admission(old, new, load_local_settings().fingerprint)
    if as_json:
        print(json.dumps({"agents": msgspec.to_builtins(decisions)}))
    else:
        for decision in decisions:
            lines = [f"{decision.agent}: {decision.action.label}", f"  {decision.reason}"]
            lines += [f"  {change.layer:9} {change.text}" for change in decision.changes]
            lines += [f"  {'note':9} {note}" for note in decision.notes]
            print(*map(escape_nonprintable, lines), sep="\n")
    raise typer.Exit(get_exit_code(decisions))


@app.command("profile")
def print_profile(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="NAME or NAMESPACE/NAME.")],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Analyze these trace files instead of stored runs.")
    ] = None,
    data_dir: DataDirectoryOption = None,
    config: ConfigOption = None,
) -> None:
    """Print an agent's profile as a Kubernetes resource."""
    from driftprint.analysis.admission.profile_resource import render_resource
    from driftprint.analysis.admission.profile_source import load_profile
    from driftprint.config.local_key import load_local_settings

    if files and data_dir:
        raise InputError("FILE and --data-dir are mutually exclusive.")
    settings = load_local_settings(config, data_dir=data_dir)
    with track_progress(files or []) as on_progress:
        profile = load_profile(agent, files or [], settings, print_error, on_progress)
    sys.stdout.buffer.write(render_resource(profile).encode())


@app.command("attest")
def attest_profile(
    file: Annotated[Path, typer.Argument(metavar="PROFILE", help="From `driftprint profile`, or - for stdin.")],
    key: Annotated[Path, typer.Option(metavar="FILE", help="An Ed25519 or ECDSA private key, in PEM.")],
    password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The password of an encrypted key.")
    ] = None,
    manifests: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also attest these kagent manifests, for the webhook.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAMESPACE/NAME", help="The agent in --manifests.")] = None,
    config: ConfigOption = None,
) -> None:
    """Sign a profile. Prints an in-toto statement in a DSSE envelope."""
    import msgspec

    from driftprint.analysis.admission.attestation import sign_profile
    from driftprint.analysis.admission.change_attestation import build_manifest_subject
    from driftprint.analysis.admission.envelope import read_private_key
    from driftprint.analysis.admission.profile_resource import read_profile
    from driftprint.config.load import load_settings
    from driftprint.detection.fingerprint.hash_key import HashKey

    subjects = []
    if manifests and agent:
        if not (settings := load_settings(config).fingerprint).has_key:
            raise InputError("--manifests requires the controller's fingerprint.key. Set DRIFTPRINT_FINGERPRINT_KEY.")
        subjects.append(build_manifest_subject(manifests, agent, HashKey(settings)))
    elif manifests or agent:
        raise InputError("--manifests and --agent must be given together.")
    envelope = sign_profile(read_profile(file), read_private_key(key, password_file), *subjects)
    print(msgspec.json.encode(envelope).decode())


@app.command("verify")
def verify_profile(
    file: Annotated[Path, typer.Argument(metavar="ATTESTATION", help="From `driftprint attest`, or - for stdin.")],
    key: Annotated[Path, typer.Option(metavar="FILE", help="The signer's public key, in PEM.")],
    agent: Annotated[str | None, typer.Option(metavar="NAMESPACE/NAME", help="Require this agent.")] = None,
    fingerprint: Annotated[str | None, typer.Option(metavar="SUM", help="Require this fingerprint.")] = None,
    profile: Annotated[Path | None, typer.Option(metavar="FILE", help="Require exactly this profile.")] = None,
    healthy: Annotated[bool, typer.Option("--healthy", help="Require that the agent was healthy.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Verify a signed profile. Exits with 0 if it is valid, and 1 if not."""
    import msgspec

    from driftprint.analysis.admission import attestation
    from driftprint.analysis.admission.envelope import read_public_key
    from driftprint.analysis.admission.profile_resource import read_profile

    policy = attestation.VerificationPolicy(agent, fingerprint, read_profile(profile) if profile else None, healthy)
    try:
        verified = attestation.verify_attestation(file, read_public_key(key), policy)
    except attestation.VerificationError as error:
        print_error(f"Not verified: {error}")
        raise typer.Exit(ExitCode.DRIFT) from None
    if as_json:
        print(msgspec.json.encode(verified).decode())
    else:
        health = f"{verified.health.status} after {format_count(verified.provenance.runs, 'run')}"
        message = f"Verified: {attestation.get_agent_id(verified)} was {health} under {verified.fingerprint.sum}"
        print(escape_nonprintable(message))


@app.command("controller")
def start_controller(
    config: ConfigOption = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For use outside a cluster.  [default: the pod's own account]")
    ] = None,
    web: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where to serve the webhook and health checks.  [default: 127.0.0.1:9464]"
        ),
    ] = None,
) -> None:
    """Keep an AgentProfile for each kagent agent in a cluster, and evaluate its changes."""
    from driftprint.config.load import load_settings

    for module in "lightkube", "a2a":
        require_extra("kubernetes", module, "`driftprint controller`")
    from driftprint.server.controller.main import run_controller

    run_controller(load_settings(config, web=web), kubeconfig)
