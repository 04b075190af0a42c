"""Real telemetry of one scripted agent from many libraries, with its ground truth."""

import gzip
import json
from functools import cache
from pathlib import Path

from driftprint.receiver.files.reader import read_requests

CAPTURES_DIRECTORY = Path(__file__).parents[1] / "translator" / "captures"
CAPTURE_NAMES = sorted(directory.name for directory in CAPTURES_DIRECTORY.iterdir() if directory.is_dir())


def list_capture_files(name):
    return sorted((CAPTURES_DIRECTORY / name).glob("*.jsonl.gz"))


@cache
def load_capture_requests(name):
    """Return (signal, serialized request) pairs."""
    return tuple(read_requests(list_capture_files(name), print))


@cache
def load_ground_truth(name):
    return json.loads(gzip.decompress((CAPTURES_DIRECTORY / name / "truth.json.gz").read_bytes()))
