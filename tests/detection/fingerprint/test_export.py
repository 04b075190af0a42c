import json

import pytest
from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.detection.fingerprint.export import export_masks, import_masks
from driftprint.model.commands import ExportedBaseline, ImportBaseline
from driftprint.model.errors import InputError
from driftprint.model.views import FingerprintView
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.agent_scenarios import AGENT, EDITED_PROMPT, PROMPT, analyze_specs, make_specs
from tests.support.config_variations import fill_all_slots, sample_tools

PUBLISHED_MASKS = (
    '{"is":"varying","component":"max_tokens"}',
    '{"is":"prompt","digest":"0a1b","template":"? 4a01 * 40ff","loose":1}',
    '{"is":"step","facts":{"model":"m","prompt":"0a1b","seed":"1"},"tools":["look"],"knobs":["seed"],"opens_runs":true}',
    '{"is":"facts","facts":{"evaluators":"none"}}',
)


def import_baseline(baseline):
    profiler = Profiler(Settings())
    profiler.apply_command(ImportBaseline(agent=AGENT, time=0, reason="", baseline=baseline))
    return profiler


def test_masks_of_first_release_are_imported():
    baseline = ExportedBaseline(
        agent=AGENT, id="id", fingerprint=FingerprintView("sha256:0"), masks=PUBLISHED_MASKS, known_tools=(), runs=[]
    )
    fingerprinter, incomparable = import_masks(baseline, Settings())
    version = fingerprinter.get_oldest_fingerprint().behavior

    *clear_masks, encrypted = export_masks(fingerprinter, version)

    assert incomparable == []
    assert clear_masks == [PUBLISHED_MASKS[0], PUBLISHED_MASKS[2].replace('"prompt":"0a1b",', ""), PUBLISHED_MASKS[3]]
    assert json.loads(fingerprinter.key.decrypt(json.loads(encrypted)["data"]))["masks"] == list(PUBLISHED_MASKS)


def test_import_restores_masks_and_fingerprint():
    def analyze_prompt(prompt, run_count, **options):
        specs = make_specs(run_count, prompt=lambda n: fill_all_slots(n + run_count, prompt), tools=sample_tools)
        return analyze_specs(specs, **options)

    baseline = analyze_prompt(PROMPT, 60).profiler.export_baseline(AGENT)

    assert set(analyze_prompt(PROMPT, 9, profiler=import_baseline(baseline)).digests) == {baseline.fingerprint.digest}
    assert analyze_prompt(EDITED_PROMPT, 9, profiler=import_baseline(baseline)).fingerprint_labels == ["invalidated"]


def test_invalid_mask_line_is_rejected():
    baseline = analyze_specs(make_specs(40)).profiler.export_baseline(AGENT)

    with pytest.raises(InputError, match=r"masks\[0\]"):
        import_baseline(replace(baseline, masks=('{"is":"prompt"}',)))
