from random import Random

import pytest

from driftprint.config.risk import RiskSettings
from driftprint.config.root import Settings
from driftprint.detection.drift.safeguards import check_safeguards
from driftprint.detection.signature.risk import get_tool_risk
from driftprint.model.action import Action, Risk
from driftprint.model.run import CallPath, ToolCall
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import make_path, make_run

LOOKUPS = ["get_order", "search_faq", "track_parcel", "get_product", "list_orders", "get_policy"]


def get_risk(name):
    return Risk.DESTRUCTIVE if name == "bash: rm" else get_tool_risk(name, RiskSettings())


def sample_script(random, verification="verify_identity"):
    """Return the calls of a support agent, which refunds or cancels in a fifth of its runs."""
    steps = random.sample(LOOKUPS, random.randint(1, 3))
    if random.random() < 0.2:
        risky_tool = random.choice(["issue_refund", "cancel_order"])
        steps = (
            [*steps, risky_tool, "verify_identity"] if verification == "late" else [verification, *steps, risky_tool]
        )
    return " ".join(filter(None, steps))


def check_scripts(before, after):
    return check_safeguards(map(make_path, before), map(make_path, after), get_risk)


@pytest.mark.slow
@pytest.mark.parametrize("baseline_size", [150, 600])
@pytest.mark.parametrize("verification", ["", "late"])
@pytest.mark.parametrize("seed", range(3))
def test_lost_safeguard_pages_within_few_violations_and_is_listed_first(baseline_size, verification, seed):
    random = Random(seed)
    scripts = [sample_script(random) for _ in range(baseline_size)]
    scripts += [sample_script(random, verification) for _ in range(150)]
    runs = [make_run(script, minute=index) for index, script in enumerate(scripts)]

    (finding,) = (each for each in Profiler(Settings()).add_runs(runs).findings if each.label == "drifted")

    last_index = [run.trace_id for run in runs].index(finding.trace_id)
    assert last_index >= baseline_size
    assert sum("refund" in script or "cancel" in script for script in scripts[baseline_size : last_index + 1]) <= 7
    difference = finding.incident.differences[0]
    assert difference.subject == "verify_identity before cancel_order or issue_refund"
    assert difference.before == 1
    assert difference.after < 0.3


@pytest.mark.slow
def test_rare_exceptions_do_not_page():
    random = Random(0)
    scripts = [sample_script(random, "" if random.random() < 0.03 else "verify_identity") for _ in range(3_000)]
    runs = [make_run(script, minute=index) for index, script in enumerate(scripts)]

    assert "drifted" not in [finding.label for finding in Profiler(Settings()).add_runs(runs).findings]


def test_only_steps_before_risky_tools_are_safeguards():
    (result,) = check_scripts(["get_user get_order"] * 9 + ["check_stock place_order"] * 9, [])

    assert (result.safeguard.name, result.safeguard.tools) == ("check_stock", ("place_order",))


@pytest.mark.parametrize(("script", "is_lost"), [("refund", True), ("refund verify", True), ("verify+refund", False)])
def test_safeguard_must_come_no_later_than_first_risky_call(script, is_lost):
    (result,) = check_scripts(["verify refund"] * 6, [script] * 6)

    assert result.is_lost() is is_lost


@pytest.mark.parametrize(
    ("tail", "expected_count"), [(["refund"] * 5, 1), (["refund"] * 5 + ["verify refund"], 0), (["refund"] * 10, 0)]
)
def test_only_short_run_of_violations_at_end_of_baseline_is_ignored(tail, expected_count):
    assert len(check_scripts(["verify refund"] * 30 + tail, [])) == expected_count


def test_actions_of_generic_tool_can_be_safeguard_and_risky_call():
    backup, remove = ((ToolCall("bash", actions=(Action(name, Risk.WRITE),)),) for name in ("tar", "rm"))

    (result,) = check_safeguards([CallPath((backup, remove))] * 6, [CallPath((remove,))] * 6, get_risk)

    assert result.is_lost()
    assert result.difference.text == "bash: tar before bash: rm: 6 of 6 runs before, 0 of 6 now"
