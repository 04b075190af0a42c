"""Benchmarks of each command and page, on generated data. Linux only. docs/speed.md has the figures.

python -m tests.benchmarks [MEASURE...]

Without arguments, it runs the measures that have a target.
"""

import argparse

import pytest

from tests.benchmarks import commands, history, ingest, service, targets, worker

MEASURES = {
    measure.__name__.removeprefix("measure_"): measure
    for module in (targets, ingest, service, commands, history, worker)
    for measure in module.MEASURES
}
DEFAULT_MEASURES = *targets.MEASURES, worker.measure_worker, service.measure_fleet, history.measure_history


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    names = parser.parse_args().measures or [name for name, measure in MEASURES.items() if measure in DEFAULT_MEASURES]
    if unknown := set(names) - MEASURES.keys():
        parser.error(f"no such measure: {', '.join(unknown)}")
    for name in names:
        print(f"\n{name}: {MEASURES[name].__doc__}", flush=True)
        try:
            for label, result in MEASURES[name]():
                print(f"  {label:58}{result}", flush=True)
        except pytest.skip.Exception as reason:
            print(f"  not measured: {reason}")


main()
