"""Access to the data in `format_1/`, and current values in the form of its `expected.json` files."""

import json
import re
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).with_name("format_1")


def extract_fixture(name, directory):
    with tarfile.open(FIXTURES / name) as archive:
        archive.extractall(directory, filter="data")
    return directory


def number_digests(value):
    """Replace each fingerprint digest and keyed hash by its order of first appearance. An upgrade keys them anew."""
    numbers = {}
    pattern = r'sha256:[\da-f]{64}|(?<="prompt": ")[\da-f@]+'
    return json.loads(
        re.sub(
            pattern, lambda match: str(numbers.setdefault(match[0], len(numbers))), json.dumps(value, sort_keys=True)
        )
    )


def assert_equal_but_for_key(actual, expected):
    assert number_digests(actual) == number_digests(expected)


def summarize_findings(findings):
    """Return one row per finding, grouped by agent and otherwise in order."""
    return sort_by_agent(
        [
            *(finding.agent.name, finding.kind, finding.label, finding.subject, finding.severity),
            *(finding.trace_id.hex(), finding.fingerprint, finding.baseline_id),
            finding.incident and finding.incident.id,
        ]
        for finding in findings
    )


def summarize_verdicts(verdicts):
    return sort_by_agent(
        [
            *(verdict.run.agent.name, verdict.run.trace_id.hex(), verdict.run.model_calls),
            *(verdict.fingerprint, verdict.profile, verdict.baseline_id),
            *(verdict.match.label, verdict.match.mode_id, verdict.incident_id),
        ]
        for verdict in verdicts
    )


def summarize_views(views):
    return {
        view.agent.name: {
            "runs": view.totals.runs,
            "evaluations": view.totals.evaluations,
            "tools": {tool.name: tool.calls for tool in view.tools},
            "vendors": {vendor.value: vendor.calls for vendor in view.vendors},
            "profiles": [
                [
                    *(profile.fingerprint.digest, profile.health, profile.run_count),
                    *(profile.baseline.id, profile.baseline.run_count, profile.incident and profile.incident.id),
                ]
                for profile in view.profiles
            ],
        }
        for view in views
    }


def sort_by_agent(rows):
    return sorted(rows, key=lambda row: row[0])
