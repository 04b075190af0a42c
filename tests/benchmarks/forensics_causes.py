"""Measures how often forensics attributes all injected causes, and how often it attributes anything else.

python -m tests.benchmarks.forensics_causes [SEED_COUNT [FIRST_SEED]]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from driftprint.analysis.forensics.investigation import investigate_agent
from tests.analysis.forensics.scenarios import AGENT, SCENARIOS, HistoryBuilder, HistorySource


def main(seed_count=100, first_seed=1000):
    print(f"{'Scenario':56} Found  False positives")
    for scenario in SCENARIOS:
        found_count, false_positive_count, false_positives = 0, 0, set()
        for seed in range(first_seed, first_seed + seed_count):
            builder = HistoryBuilder(seed)
            expected = scenario(builder)
            with TemporaryDirectory() as directory:
                source = HistorySource(Path(directory), builder.verdicts)
                report = investigate_agent(source, AGENT, include_other_agents=False).report
            actual = {cause.value for cause in report.causes}
            found_count += expected <= actual
            false_positive_count += bool(actual - expected)
            false_positives |= actual - expected
        title, values = (
            scenario.__name__.removeprefix("simulate_").replace("_", " "),
            ", ".join(sorted(false_positives)),
        )
        print(f"{title:56} {found_count if expected else '-':>5} {false_positive_count:>5}  {values}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
