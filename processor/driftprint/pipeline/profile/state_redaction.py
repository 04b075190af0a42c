"""Removes from a restored agent what the current settings do not allow: unkeyed hashes and prompt text."""

from msgspec.structs import replace

from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.detection.fingerprint.prompt_diff import remove_word_diff
from driftprint.pipeline.profile.change_log import ChangeLog
from driftprint.pipeline.profile.rollout import ProfileAssignment


def apply_hash_key(assignments: list[ProfileAssignment], key: HashKey) -> bool:
    """Key the fingerprints that release 0.1.0 stored, and return whether there were any."""
    new_digests = {}
    for assignment in assignments:
        old_digest = assignment.profile.digest
        view = assignment.rollout.fingerprint = key.apply_to_view(assignment.rollout.fingerprint)
        assignment.profile.digest = new_digests[old_digest] = view.digest
    if all(old == new for old, new in new_digests.items()):
        return False
    for rollout in (assignment.rollout for assignment in assignments):
        rollout.predecessor_digest = new_digests.get(rollout.predecessor_digest or "")
        if test := rollout.test:
            test.previous_fingerprint = test.previous_fingerprint and key.apply_to_view(test.previous_fingerprint)
            test.changes = tuple(map(key.apply_to_change, test.changes))
    return True


def remove_word_diffs(assignments: list[ProfileAssignment], change_log: ChangeLog) -> None:
    for entry in change_log.entries:
        entry.text = remove_word_diff(entry.text)
    for assignment in assignments:
        assignment.profile.nearby_changes = tuple(map(remove_word_diff, assignment.profile.nearby_changes))
        if test := assignment.rollout.test:
            test.changes = tuple(replace(change, text=remove_word_diff(change.text)) for change in test.changes)
