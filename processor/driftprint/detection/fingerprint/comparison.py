"""Identifies and compares the fingerprints of two sets of runs or exported baselines."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from driftprint.config.root import AgentSettings
from driftprint.detection.fingerprint.canonical import diff_fingerprints
from driftprint.detection.fingerprint.export import import_masks
from driftprint.detection.fingerprint.fingerprinter import Fingerprint, Fingerprinter
from driftprint.detection.fingerprint.hash_key import HashKey, find_key_mismatches, get_key_id
from driftprint.detection.fingerprint.version_diff import diff_versions
from driftprint.model.commands import ExportedBaseline
from driftprint.model.findings import ComponentChange
from driftprint.model.run import Run
from driftprint.model.views import FingerprintView

RECENT_RUN_COUNT = 50
"""The fingerprint of a set is the most frequent one among this many of its last runs."""


class FingerprintComparison(NamedTuple):
    old: FingerprintView
    new: FingerprintView
    changes: tuple[ComponentChange, ...]
    incomparable: list[str]
    """The components that were hashed under different keys."""


def compare_fingerprints(
    before: Sequence[Run] | ExportedBaseline, after: Sequence[Run] | ExportedBaseline, settings: AgentSettings
) -> FingerprintComparison:
    if not isinstance(after, ExportedBaseline):
        return _compare_with_runs(before, after, settings)
    if isinstance(before, ExportedBaseline):
        old, new = map(HashKey(settings.fingerprint).apply_to_view, (before.fingerprint, after.fingerprint))
        incomparable = find_key_mismatches(old.behavior, new.behavior)
        changes = (change for change in diff_fingerprints(old, new) if change.component not in incomparable)
    else:
        # The masks of an export must be loaded before the runs are observed, so compare in reverse.
        new, old, reverse_changes, incomparable = _compare_with_runs(after, before, settings)
        components = {change.component for change in reverse_changes}
        changes = (change for change in diff_fingerprints(old, new) if change.component in components)
    return FingerprintComparison(old, new, tuple(changes), incomparable)


def _compare_with_runs(
    before: Sequence[Run] | ExportedBaseline, after: Sequence[Run], settings: AgentSettings
) -> FingerprintComparison:
    """Let one fingerprinter observe both inputs, so that a slot or an unknown component in either is not a change."""
    incomparable: list[str] = []
    if isinstance(before, ExportedBaseline) and before.masks:
        fingerprinter, incomparable = import_masks(before, settings)
        old_runs: Sequence[Run] = ()
    else:
        fingerprinter = Fingerprinter(settings)
        old_runs = before.runs if isinstance(before, ExportedBaseline) else before
    observed = [[(run, fingerprinter.observe_run(run)) for run in runs] for runs in (old_runs, after)]
    old_ranking, new_ranking = (_rank_fingerprints(fingerprinter, pairs) for pairs in observed)
    old = old_ranking[0] if old_ranking else fingerprinter.get_oldest_fingerprint()
    # An edit to one call site shows only in the runs that reach it, so any newer established version takes precedence.
    newer = [each for each in new_ranking if each.behavior.established and each.behavior.id > old.behavior.id]
    new = (newer or new_ranking or [old])[0]
    old_view = fingerprinter.build_view(old)
    changes = diff_versions(fingerprinter, old_view, old.behavior, new)
    if incomparable and isinstance(before, ExportedBaseline):
        # The imported version has adopted hashes from `after`, which say nothing about the baseline.
        old_view = fingerprinter.key.apply_to_view(before.fingerprint)
        changes = tuple(change for change in changes if not get_key_id(change.before or ""))
    return FingerprintComparison(old_view, fingerprinter.build_view(new), changes, incomparable)


def _rank_fingerprints(fingerprinter: Fingerprinter, observed: list[tuple[Run, Fingerprint]]) -> list[Fingerprint]:
    """Return the fingerprints of the recent runs by descending frequency, with ties going to the most recent."""
    counts = Counter(fingerprinter.reclassify_run(*pair) for pair in reversed(observed[-RECENT_RUN_COUNT:]))
    return [fingerprint for fingerprint, _ in counts.most_common()]
