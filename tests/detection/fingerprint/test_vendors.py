from random import Random

import pytest

from driftprint.model.findings import Severity
from tests.support.agent_scenarios import analyze_specs, make_specs


def test_new_fingerprint_in_rotation_is_informational():
    def make_steps(n):
        return [{"vendor_fingerprint": f"fp_{Random(n + call).randrange(3 if n < 60 else 4)}"} for call in (0, 99)]

    result = analyze_specs(make_specs(120, steps=make_steps))

    (finding,) = result.findings
    assert (finding.label, finding.subject, finding.severity) == ("new_fingerprint", "fp_3", Severity.INFO)
    assert len(set(result.digests)) == 1


def test_view_has_distribution_of_fingerprints():
    result = analyze_specs(make_specs(40, vendor_fingerprint=lambda n: "fp_new" if n >= 30 else "fp_old"))

    old, new = result.view.vendors
    assert (old.value, old.calls, new.value, new.calls) == ("fp_old", 90, "fp_new", 30)
    assert new.recent_share == pytest.approx(0.25)
    assert old.last_seen < new.first_seen == result.verdicts[30].run.start
    assert len(new.response_ids) == 3


def test_resolved_model_change_and_its_reversal_are_warnings():
    result = analyze_specs(make_specs(180, resolved_model=lambda n: "mini-2025" if 60 <= n < 120 else "mini-2024"))

    assert [(finding.label, finding.subject, finding.severity) for finding in result.findings] == [
        ("new_model", "mini-2025", Severity.WARNING),
        ("new_model", "mini-2024", Severity.WARNING),
    ]
    assert len(set(result.digests)) == 1


def test_requested_model_change_is_not_a_vendor_change():
    specs = make_specs(50, model=lambda n: f"m{n // 40}", resolved_model=lambda n: f"m{n // 40}-2026")

    assert analyze_specs(specs).labels == ["invalidated"]


def test_new_fingerprint_near_drift_onset_is_a_warning():
    specs = make_specs(60, vendor_fingerprint="fp_a") + make_specs(50, vendor_fingerprint="fp_b", script="check")
    result = analyze_specs(specs)

    assert [(finding.label, finding.severity) for finding in result.findings] == [
        ("new_fingerprint", Severity.INFO),
        ("drifted", Severity.CRITICAL),
        ("new_fingerprint", Severity.WARNING),
    ]
    assert "fp_b" in result.get_only_finding("drifted").incident.nearby_changes[0]


def test_unique_fingerprint_per_call_is_rate_limited():
    result = analyze_specs(make_specs(290, script="", vendor_fingerprint=lambda n: f"fp_{n}"))

    assert len(result.findings) <= 30
    assert len(result.view.vendors) <= 200


def test_new_model_is_reported_while_fingerprints_are_rate_limited():
    specs = make_specs(
        290,
        script="",
        vendor_fingerprint=lambda n: f"fp_{n}",
        resolved_model=lambda n: "mini-2025" if n >= 280 else "mini-2024",
    )

    assert analyze_specs(specs).get_only_finding("new_model").subject == "mini-2025"
