"""Changes since format 1 to the stored structs of fingerprints and rollouts."""

from driftprint.storage.migrations.untyped import Converters, Fields, Renames

RENAMES: Renames = {
    "Attendance": {
        "occasions": "observation_count",
        "present": "current_members",
        "repeats": "pending_count",
        "varied": "has_varied",
    },
    "Event": {"run": "run_number"},
    "FingerprinterState": {"masks": "component_filter", "phrasebook": "template_registry"},
    "GapEnd": {
        "marks": "common_tokens",
        "longest": "longest_streak",
        "fillers": "value_count",
        "outermost": "token_counts",
    },
    "LifecycleState": {"fingerprints": "fingerprinter", "succession": "router", "timeline": "change_log"},
    "MasksState": {"varying": "masked", "strays": "unmatched_values"},
    "PhrasebookState": {"wordings": "templates", "short_since": "truncated_since_run"},
    "Record": {"first": "first_index", "last": "last_index", "times": "count"},
    "Setup": {"facts": "components", "knobs": "parameters"},
    "Sighting": {"calls": "call_count", "recent_calls": "recent_call_count"},
    "Step": {
        "setup": "config",
        "opens_runs": "is_entry_point",
        "confirmations": "confirmation_count",
        "lacks": "absent_components",
        "rivals": "alternative_configs",
        "visibility": "telemetry_key",
        "knobs": "parameter_presence",
    },
    "SuccessionState": {"runs": "run_count", "latest": "last_version_ids", "waiting": "candidates"},
    "TenureState": {
        "behavior": "behavior_id",
        "runtimes": "runtime_ids",
        "predecessor": "predecessor_digest",
        "trial": "test",
        "usual_gap": "mean_interval",
    },
    "Timeline": {"events": "entries"},
    "Trial": {
        "since": "start_time",
        "runtimes": "runtime_ids",
        "before": "previous_fingerprint",
        "looked_at": "last_analysis_size",
    },
    "VendorsState": {"runs": "run_count", "sightings": "stats", "recent_news": "recent_change_count"},
    "Version": {
        "facts": "components",
        "steps": "call_sites",
        "edits": "changed_components",
        "base": "base_id",
        "runs_needed": "min_runs",
        "early": "mergeable",
        "runs": "run_count",
        "name": "stable_digest",
        "steps_made": "last_call_site_id",
        "attendance": "call_site_presence",
        "picks": "tool_presence",
    },
    "VersionsState": {"runs": "run_count", "made": "last_version_id", "steady": "warmed_up", "current": "current_id"},
    "Wording": {
        "template": "pattern",
        "runs": "run_count",
        "opens_runs": "is_entry_point",
        "loose": "partial_token_count",
        "cut": "truncated",
        "widens": "narrower_digest",
        "narrower": "absorbed_patterns",
        "ends": "slot_boundaries",
        "last_fillers": "last_slot_values",
    },
}


def _convert_rollout(rollout: Fields) -> Fields:
    """Derive the rollout state, which was implicit in the other fields."""
    if test := rollout["test"]:
        rollout["state"] = "comparing" if test["runtime_ids"] is None else "probing"
        test["runtime_ids"] = test["runtime_ids"] or ()
    else:
        rollout["state"] = "stable" if rollout["behavior_id"] else "new"
    return rollout


def _convert_router(router: Fields) -> Fields:
    """Split each candidate's key, such as `behavior 3`, into its layer and version id."""
    entries = ((*key.split(), runs) for key, runs in router["candidates"].items())
    router["candidates"] = [Fields(layer=layer, version_id=int(number), runs=runs) for layer, number, runs in entries]
    return router


CONVERTERS: Converters = {"TenureState": _convert_rollout, "SuccessionState": _convert_router}
