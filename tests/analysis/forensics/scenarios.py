"""Synthetic histories with harmless vendor fingerprint rotations. Each scenario returns its injected causes."""

from functools import cache
from itertools import count
from random import Random

from driftprint.config.history import HistorySettings
from driftprint.model.findings import ConformanceLabel, ModeMatch, Verdict
from driftprint.model.run import SECOND, AgentId, Run, Vendor
from driftprint.storage.history.writer import HistoryWriter
from tests.support.runs import START, make_path

AGENT = AgentId("support")
FAULTY_FINGERPRINT = "fp_bad"
_LONG_SCRIPT, _OUTLIER_SCRIPT = "look look look check look check refund! refund", "look look look look refund! refund"
NORMAL_PATHS = {"look check refund": 40, "look track": 30, "faq": 18, _LONG_SCRIPT: 12}
FAULTY_PATHS = {"look refund": 40, "look track": 30, "faq": 18, _OUTLIER_SCRIPT: 12}
NIGHTLY_PATHS = {"look check refund": 10, "look track": 10, "faq": 75, _LONG_SCRIPT: 5}
RUN_COUNT = 1000
_make_cached_path = cache(make_path)


class HistorySource:
    """A `FleetSource` with a history, but no views or findings."""

    def __init__(self, directory, verdicts):
        writer = HistoryWriter(directory, HistorySettings())
        writer.add(verdicts)
        writer.flush()
        self.history = writer.history

    def get_view(self, agent):
        return None

    def get_findings(self, agent=None, limit=1000):
        return []


class HistoryBuilder:
    def __init__(self, seed, agent=AGENT):
        self.rng, self.agent, self.verdicts = Random(f"{seed}{agent}"), agent, []

    def add_run(
        self,
        fingerprints,
        script_weights=NORMAL_PATHS,
        *,
        get_tokens=lambda fingerprint: 100,
        deploy="a",
        model="m-1",
        conversation_id=None,
        start_seconds=None,
    ):
        """`fingerprints` is one vendor fingerprint for the whole run, or a list to draw from for each call."""
        rng = self.rng
        script = rng.choices(list(script_weights), list(script_weights.values()))[0]
        path = _make_cached_path(script)
        calls = [fingerprints if isinstance(fingerprints, str) else rng.choice(fingerprints) for _ in path.turns]
        tokens = tuple(round(get_tokens(fingerprint) * rng.lognormvariate(0, 0.4)) for fingerprint in calls)
        start = START + round((len(self.verdicts) * 60 if start_seconds is None else start_seconds) * SECOND)
        trace_id, span_id = rng.randbytes(16), rng.randbytes(8)
        run = Run(self.agent, trace_id, span_id, start, start + SECOND, path, conversation_id=conversation_id)
        run.model_calls, run.output_tokens, run.turn_output_tokens = len(tokens), sum(tokens), tokens
        run.turn_vendors = tuple(Vendor("m", model, fingerprint) for fingerprint in calls)
        run.turn_response_ids = tuple(f"{fingerprint}-{rng.getrandbits(32):x}" for fingerprint in calls)
        label = ConformanceLabel.OUTLIER if script == _OUTLIER_SCRIPT else ConformanceLabel.TYPICAL
        self.verdicts.append(Verdict(run, deploy, deploy, "baseline", ModeMatch(label, 1, script, script, ""), 0.0))


def get_paths(is_faulty):
    return FAULTY_PATHS if is_faulty else NORMAL_PATHS


def get_rotating_fingerprints(index):
    """Return three concurrent fingerprints, one of them rare. A new one appears every 200 runs."""
    return [f"fp_{index // 200 + 1}"] * 6 + [f"fp_{index // 200 + 2}"] * 5 + [f"fp_rare_{index // 500}"]


def get_sequential_fingerprint(index):
    return f"fp_{index // 200}"


def get_reduced_tokens(fingerprint):
    return 40 if fingerprint == FAULTY_FINGERPRINT else 100


def simulate_concurrent_rotation(builder):
    for index in range(RUN_COUNT):
        builder.add_run(get_rotating_fingerprints(index))
    return set()


def simulate_sequential_rotation(builder):
    for index in range(RUN_COUNT):
        builder.add_run(get_sequential_fingerprint(index))
    return set()


def simulate_sticky_heterogeneous_conversations(builder):
    rng = builder.rng
    conversations = [
        (f"conversation-{index}", rng.choice(get_rotating_fingerprints(0)), rng.choice([NORMAL_PATHS, NIGHTLY_PATHS]))
        for index in range(40)
    ]
    for index in range(RUN_COUNT):
        conversation_id, fingerprint, paths = conversations[min(index // 30 + rng.randrange(8), 39)]
        builder.add_run(fingerprint, paths, conversation_id=conversation_id)
    return set()


def simulate_seasonal_task_mix(builder):
    offset = builder.rng.randrange(150)
    for index in range(RUN_COUNT):
        is_night = (index + offset) // 150 % 2
        builder.add_run(get_sequential_fingerprint(index), NIGHTLY_PATHS if is_night else NORMAL_PATHS)
    return set()


def simulate_tool_fault_during_rotation(builder):
    for index in range(RUN_COUNT):
        builder.add_run(builder.rng.choice(get_rotating_fingerprints(index)), get_paths(index >= 600))
    return set()


def simulate_tool_fault_between_rotations(builder):
    for index in range(RUN_COUNT):
        builder.add_run(get_sequential_fingerprint(index), get_paths(index >= 700))
    return set()


def simulate_faulty_deploy_during_rotation(builder):
    for index in range(RUN_COUNT):
        builder.add_run(get_sequential_fingerprint(index), get_paths(index >= 600), deploy="b" if index >= 600 else "a")
    return {"b"}


def simulate_faulty_canary(builder):
    for index in range(RUN_COUNT):
        is_canary = index >= 600 and builder.rng.random() < 0.3
        builder.add_run(get_rotating_fingerprints(index), get_paths(is_canary), deploy="b" if is_canary else "a")
    return {"b"}


def simulate_faulty_fingerprint_with_harmless_deploy(builder):
    for index in range(RUN_COUNT):
        is_faulty = index >= 600 and builder.rng.random() < 0.4
        fingerprint = FAULTY_FINGERPRINT if is_faulty else builder.rng.choice(get_rotating_fingerprints(index))
        builder.add_run(fingerprint, get_paths(is_faulty), deploy="b" if index >= 600 else "a")
    return {FAULTY_FINGERPRINT}


def simulate_long_lived_faulty_fallback(builder):
    for index in range(RUN_COUNT):
        is_faulty = index >= 390 and builder.rng.random() < 0.25
        builder.add_run(FAULTY_FINGERPRINT if is_faulty else get_sequential_fingerprint(index), get_paths(is_faulty))
    return {FAULTY_FINGERPRINT}


def simulate_token_drop_on_some_calls(builder):
    for index in range(RUN_COUNT):
        fingerprints = get_rotating_fingerprints(index) + [FAULTY_FINGERPRINT] * 4 * (index >= 600)
        builder.add_run(fingerprints, get_tokens=get_reduced_tokens)
    return {FAULTY_FINGERPRINT}


def simulate_fault_from_first_run(builder):
    for _ in range(RUN_COUNT):
        fingerprint = builder.rng.choice(["fp_1", "fp_2", FAULTY_FINGERPRINT])
        builder.add_run(fingerprint, get_paths(fingerprint == FAULTY_FINGERPRINT))
    return {FAULTY_FINGERPRINT}


def simulate_fault_inherited_by_successors(builder):
    for index in range(RUN_COUNT):
        fingerprint = FAULTY_FINGERPRINT if 400 <= index < 600 else get_sequential_fingerprint(index)
        builder.add_run(fingerprint, get_paths(index >= 400))
    return {FAULTY_FINGERPRINT}


def simulate_transient_faulty_fingerprint(builder):
    for index in range(RUN_COUNT):
        is_faulty = 400 <= index < 600
        builder.add_run(FAULTY_FINGERPRINT if is_faulty else get_sequential_fingerprint(index), get_paths(is_faulty))
    return {FAULTY_FINGERPRINT}


def simulate_gradual_fix_rollout(builder):
    for index in range(RUN_COUNT):
        is_faulty = index >= 400 and builder.rng.random() > (index - 600) / 300
        healthy_fingerprint = "fp_fix" if index >= 400 else get_sequential_fingerprint(index)
        builder.add_run(FAULTY_FINGERPRINT if is_faulty else healthy_fingerprint, get_paths(is_faulty))
    return {FAULTY_FINGERPRINT}


def simulate_simultaneous_faulty_and_harmless_fingerprints(builder):
    for index in range(RUN_COUNT):
        fingerprint = (
            builder.rng.choice([FAULTY_FINGERPRINT, "fp_new"]) if index >= 600 else get_sequential_fingerprint(index)
        )
        builder.add_run(fingerprint, get_paths(fingerprint == FAULTY_FINGERPRINT))
    return {FAULTY_FINGERPRINT}


def simulate_model_swap_with_new_fingerprints(builder):
    for index in range(RUN_COUNT):
        if index >= 700:
            builder.add_run(["fp_x", "fp_y"], FAULTY_PATHS, model="m-2")
        else:
            builder.add_run(get_rotating_fingerprints(index))
    return {"m-2"}


def simulate_faulty_fingerprint_nested_in_faulty_model(builder):
    for index in range(RUN_COUNT):
        if index >= 300 and builder.rng.random() < 0.6:
            fingerprint = builder.rng.choice(["fp_x", "fp_y", FAULTY_FINGERPRINT] if index >= 600 else ["fp_x", "fp_y"])
            builder.add_run(fingerprint, FAULTY_PATHS, model="m-2", get_tokens=get_reduced_tokens)
        else:
            builder.add_run(get_rotating_fingerprints(index))
    return {"m-2", FAULTY_FINGERPRINT}


def simulate_fault_after_long_idle_time(builder):
    conversation_indexes = count()
    while len(builder.verdicts) < RUN_COUNT:
        index = next(conversation_indexes)
        start_seconds, idle_seconds = index * 600, 0
        for _ in range(builder.rng.randint(1, 6)):
            fingerprints, paths = get_rotating_fingerprints(start_seconds // 150), get_paths(idle_seconds > 3600)
            builder.add_run(fingerprints, paths, conversation_id=f"conversation-{index}", start_seconds=start_seconds)
            idle_seconds = builder.rng.choice([20, 40, 60, 900, 5000])
            start_seconds += idle_seconds
    return {"of 1 h or more"}


SCENARIOS = [function for name, function in globals().copy().items() if name.startswith("simulate_")]
