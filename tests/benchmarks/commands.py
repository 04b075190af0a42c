"""The wall time and CPU time of each command."""

import asyncio
import gzip
import shlex
import sys
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from mcp import Client, StdioServerParameters

from tests.benchmarks.measurement import (
    format_command_time,
    format_reference_ratio,
    measure_command,
    run_service,
    send_grpc,
    temporary_directory,
    wait_until_idle,
)
from tests.benchmarks.workloads import CONTENT, batch_runs, generate_runs
from tests.receiver.files.encoding import encode_frames, encode_json, encode_json_lines
from tests.support.programs import DRIFTPRINT, ROOT, run_driftprint
from tests.support.spans import write_requests

SIZES = 100, 26_000
"""In runs."""


def _write_trace_file(file, requests):
    return write_requests(file, [body for _, body in requests])


def measure_files():
    """`analyze` on each file format, excluding startup."""
    requests = batch_runs(generate_runs(SIZES[1]))
    bodies = [body for _, body in requests]
    with temporary_directory() as directory:
        file = _write_trace_file(directory / "traces", requests[:1])
        startup_seconds = min(measure_command("analyze", file)[1] for _ in range(2))
        formats = {
            "protobuf": (encode_frames(bodies), ()),
            "protobuf, with --events": (encode_frames(bodies), ("--events", directory / "events")),
            "JSON lines": (lines := encode_json_lines(bodies), ()),
            "JSON lines, gzip": (gzip.compress(lines, 1), ()),
            "indented JSON": (b"\n".join(encode_json(body, indent=2) for body in bodies), ()),
        }
        for name, (content, options) in formats.items():
            file.write_bytes(content)
            yield (
                name,
                format_reference_ratio(requests, measure_command("analyze", file, *options)[1] - startup_seconds),
            )


def measure_offline():
    """The commands that need no service."""
    with temporary_directory() as directory:
        for arguments in ["--help"], ["check-config", ROOT / "config/driftprint.yaml"], ["demo"]:
            yield arguments[0], format_command_time(*arguments)
        for runs in SIZES:
            baseline, candidate = (
                _write_trace_file(directory / f"{first}.pb", batch_runs(generate_runs(runs, 2, first=first)))
                for first in (0, runs)
            )
            for name, *arguments in (
                ("runs", baseline),
                ("runs --json", baseline),
                ("analyze", baseline),
                ("analyze --html", directory / "report.html", baseline),
                ("diff", baseline, candidate),
                ("profile", "agent-0000", baseline),
            ):
                yield f"{name}, {runs:,} runs", format_command_time(*name.split(), *arguments)
        yield from _measure_attestation(directory, run_driftprint("profile", "agent-0000", baseline).stdout)
        yield from _measure_admission(directory)


def _measure_attestation(directory, profile):
    key = Ed25519PrivateKey.generate()
    (directory / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    (directory / "key.pub").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    (directory / "profile.yaml").write_text(profile)
    attest = "attest", directory / "profile.yaml", "--key", directory / "key.pem"
    (directory / "signed.json").write_text(run_driftprint(*attest).stdout)
    yield "attest", format_command_time(*attest)
    yield "verify", format_command_time("verify", directory / "signed.json", "--key", directory / "key.pub")


def _measure_admission(directory):
    manifests = (ROOT / "tests/analysis/admission/fleet.yaml").read_text()
    for copies in 1, 500:
        documents = "\n---\n".join(manifests.replace("namespace: kagent", f"namespace: n{n}") for n in range(copies))
        (directory / "old.yaml").write_text(documents)
        (directory / "new.yaml").write_text(documents.replace("gpt-4o", "o3"))
        yield (
            f"admit, {documents.count('kind: Agent')} agents",
            format_command_time("admit", directory / "old.yaml", directory / "new.yaml"),
        )


def measure_recordings():
    """`freeze`, and `replay` against it."""

    async def time_first_response(server):
        start = time.perf_counter()
        async with Client(StdioServerParameters(command=sys.executable, args=server[1:])) as client:
            await client.list_tools()
            return time.perf_counter() - start

    with temporary_directory() as directory:
        for runs in 1, 1000:
            file = _write_trace_file(directory / "recording.pb", batch_runs(generate_runs(runs, 1, **CONTENT)))
            server = [*DRIFTPRINT, "freeze", str(file)]
            yield f"freeze, {runs:,} runs, to its first response", f"{asyncio.run(time_first_response(server)):6.2f} s"
            yield (
                f"replay, {runs:,} runs",
                format_command_time("replay", file, "--server", shlex.join(server), "--allow-writes"),
            )


def measure_operating():
    """The commands for a running service."""
    for runs in SIZES:
        with run_service() as (service, _), temporary_directory() as directory:
            send_grpc(service, batch_runs(generate_runs(runs, 2)))
            wait_until_idle(service)
            time.sleep(6)  # for the checkpoint, which `agents` reads
            url, data, agent = ("--url", service.url("")), ("--data-dir", service.data_directory), "agent-0000"
            for name, *arguments in (
                ("agents", *data),
                ("backup", directory / "backup", *data),
                ("baseline export", agent, directory / "baseline.json", *url),
                ("baseline import", directory / "baseline.json", *url),
                ("baseline pin", agent, "--since", "2020-01-01", *url),
                *((f"baseline {verb}", agent, *url) for verb in ("accept", "reset", "log", "forget")),
            ):
                yield f"{name}, {runs:,} runs", format_command_time(*name.split(), *arguments)


MEASURES = measure_files, measure_offline, measure_recordings, measure_operating
