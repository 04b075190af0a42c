"""Fuzzes one parser with atheris. A crash is written to the working directory, and fails the run.

python -m tests.fuzz otlp_json --seconds 600
python -m tests.fuzz otlp_json --replay crash-1234
"""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["driftprint"]):
    from tests.fuzz.targets import TARGETS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--replay", type=Path, help="run one input instead")
    arguments, libfuzzer_flags = parser.parse_known_args()
    target = TARGETS[arguments.target]
    if arguments.replay:
        return target.run(arguments.replay.read_bytes())
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(target.load_seeds()):
            Path(corpus, str(index)).write_bytes(seed)
        flags = [f"-max_total_time={arguments.seconds}", "-timeout=120", "-max_len=65536", "-print_final_stats=1"]
        mutator = {"custom_mutator": target.mutate} if target.mutate else {}
        atheris.Setup([sys.argv[0], corpus, *flags, *libfuzzer_flags], target.run, **mutator)
        return atheris.Fuzz()


main()
