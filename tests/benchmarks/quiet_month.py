"""The findings of a healthy, long-tailed synthetic agent in a simulated month. Exits 1 if any is a page.

python -m tests.benchmarks.quiet_month [--runs-per-day N...] [--days N] [--seed N]
"""

import argparse
import sys
from collections import Counter

from driftprint.model.findings import Severity
from tests.support.request_agent import simulate_long_tailed_agent


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs-per-day", type=int, nargs="+", default=[300, 30_000])
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options, pages = parser.parse_args(), []
    for runs_per_day in options.runs_per_day:
        findings = simulate_long_tailed_agent(runs_per_day, options.days, options.seed)
        counts = Counter(f"{finding.label} ({finding.severity})" for finding in findings)
        print(f"{runs_per_day:,} runs a day:", ", ".join(f"{count} {name}" for name, count in counts.items()))
        pages += [finding.explanation for finding in findings if finding.severity is Severity.CRITICAL]
    print(*pages or ["No pages."], sep="\n")
    return bool(pages)


if __name__ == "__main__":
    sys.exit(main())
