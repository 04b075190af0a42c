"""Changes since format 1 to the stored structs of the `model` package and of modes."""

from driftprint.storage.migrations.untyped import Converters, Renames

RENAMES: Renames = {
    "AgentView": {"shows": "coverage", "gaps": "coverage_gaps"},
    "BaselineView": {"runs": "run_count", "first": "start_time", "last": "end_time"},
    "Configuration": {"setups": "request_configs"},
    "Evaluation": {"foreign": "external"},
    "FingerprintView": {"sum": "digest"},
    "Incident": {"runs": "run_count"},
    "ModeView": {"runs": "run_count"},
    "ModelSetup": {"knobs": "parameters"},
    "ProfileView": {"runs": "run_count"},
    "Prompt": {"marks": "tokens", "loose": "unterminated_count", "cut": "truncated"},
    "Totals": {"longest_pause": "max_idle_time"},
    "Mode": {
        "founder": "seed_path",
        "established": "established_at",
        "recent": "recent_count",
        "rival_votes": "alternative_votes",
    },
}
CONVERTERS: Converters = {}
