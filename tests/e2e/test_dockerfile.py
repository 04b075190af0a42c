"""The Dockerfile's own commands, run without an engine: in a clean directory, and never as root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.daemons import run_daemon, try_get
from tests.support.programs import ROOT, find_free_address, wait_until

pytestmark = pytest.mark.slow

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
AS_ROOT = os.geteuid() == 0
PATH = f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"


class Image:
    """The Dockerfile's instructions, with its paths moved into one directory and its listeners onto loopback."""

    def __init__(self, root):
        self.root = root
        self.addresses = {port: find_free_address() for port in ("4317", "4318", "9464")}
        text = re.sub(r"(?<=[ =])/(opt|src|data)\b", rf"{root}/\1", DOCKERFILE)
        self._text = re.sub(r"[\d.]+:(4317|4318|9464)", lambda address: self.addresses[address[1]], text)
        user, group = map(int, self.get_arguments("USER")[0].split(":"))
        self.as_user = {"user": user, "group": group, "extra_groups": []} if AS_ROOT else {}
        self.env = {"PATH": PATH, "HOME": str(root), "PYTHONPATH": ""}

    def get_arguments(self, instruction):
        return re.findall(rf"^{instruction} (.*)", self._text, re.MULTILINE)

    def run(self, command, cwd=None):
        options = {"cwd": cwd or self.root, "env": os.environ | self.env, **self.as_user}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def build_image(self):
        [sources] = map(Path, self.get_arguments("WORKDIR"))
        for directory in (sources, self.root / "opt", self.root / "data"):
            directory.mkdir()
        for *names, target in (line.split() for line in self.get_arguments("COPY") if not line.startswith("--from")):
            for name in names:
                assert f"!{name}\n" in (ROOT / ".dockerignore").read_text()
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, sources / target, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(ROOT / name, sources / target)
        if AS_ROOT:
            subprocess.run(["chown", "-R", self.get_arguments("USER")[0], self.root], check=True)
        installed = self.run(["sh", "-c", self.get_arguments("RUN")[0]], cwd=sources)
        assert installed.returncode == 0, installed.stderr

        shutil.rmtree(sources)
        subprocess.run(["chmod", "-R", "a-w", self.root / "opt"], check=True)
        self.root.chmod(0o555)
        variables = shlex.split(self.get_arguments("ENV")[0].replace("$PATH", self.env["PATH"]))
        self.env |= dict(variable.split("=", 1) for variable in variables)

    def build_command(self, *arguments):
        return [
            *json.loads(self.get_arguments("ENTRYPOINT")[0]),
            *(arguments or json.loads(self.get_arguments("CMD")[0])),
        ]

    def is_healthy(self):
        return self.run(json.loads(self.get_arguments("HEALTHCHECK")[0].partition(" CMD ")[2])).returncode == 0


@pytest.fixture(scope="module")
def image():
    # Other users cannot enter pytest's own temporary directories.
    with tempfile.TemporaryDirectory() as directory:
        image = Image(Path(directory))
        image.root.chmod(0o755)
        if image.run(["sh", "-c", f"{Path(sys.executable).resolve()} -c 'import ensurepip'"]).returncode:
            pytest.skip("needs a Python that every user can run, and so not one in root's home")
        image.build_image()
        yield image


def test_the_libraries_work_after_pruning(image):
    imports = image.run(["python3", "-c", "import datasketch, polars"])
    assert imports.returncode == 0, imports.stderr


def test_the_image_serves_as_another_user_with_only_the_volume_writable(image, tmp_path):
    assert image.get_arguments("USER") == ["65532:65532"]
    assert image.get_arguments("VOLUME") == [image.env["DRIFTPRINT_DATA_DIR"]]
    assert not image.is_healthy()

    web = f"http://{image.addresses['9464']}"
    tokens = {"DRIFTPRINT_ACCESS_SEND_TOKEN": "send", "DRIFTPRINT_ACCESS_READ_TOKEN": "read"}
    read_headers = {"authorization": "Bearer read"}
    options = {"env": image.env | tokens, "cwd": image.root, **image.as_user}
    with run_daemon(image.build_command(), tmp_path / "serve.log", image.is_healthy, **options) as service:
        wait_until(lambda: try_get(f"{web}/readyz"))
        image.env["OTEL_EXPORTER_OTLP_HEADERS"] = "authorization=Bearer%20send"
        demo = image.run(image.build_command("demo", "--to", f"grpc://{image.addresses['4317']}"))
        assert demo.returncode == 0, demo.stderr
        wait_until(
            lambda: re.search(
                r"^driftprint_drift_active.* 1$", try_get(f"{web}/metrics", headers=read_headers).text, re.M
            )
        )
        assert "support-agent" in try_get(web, headers=read_headers).text
        service.terminate()
        assert service.wait() == 0

    forensics = image.run(image.build_command("forensics", "support-agent"))
    assert "atlas-large" in forensics.stdout, forensics.stderr
