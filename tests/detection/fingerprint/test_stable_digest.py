"""Variation that must not alter the digest."""

from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

import pytest

from tests.support.agent_scenarios import PROMPT, analyze_specs, interleave_specs, make_specs
from tests.support.config_variations import (
    GRAPH_NODES,
    SLOT_FILLERS,
    make_context,
    make_name,
    sample_graph_path,
    sample_tools,
)

NOW = datetime(2026, 12, 30, 23, 58, 7, 123456, tzinfo=UTC)


def assert_stable(specs, from_index=30):
    """Assert that `specs` cause no fingerprint finding and have one digest from `from_index` on. Return the result."""
    result = analyze_specs(specs)
    assert result.fingerprint_labels == []
    assert len(set(result.digests[from_index:])) == 1
    (profile,) = result.view.profiles
    assert (profile.run_count, profile.fingerprint.digest) == (len(specs), result.digests[-1])
    return result


@pytest.mark.slow
@pytest.mark.parametrize(
    "time_format",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M:%S UTC", "%A, %B %d, %Y", "%d %b %Y", "%c", "%A"),
        *("%m/%d/%y %I:%M %p", "%d.%m.%Y", "%a, %d %b %Y %H:%M:%S GMT", "%B %Y", "%Y年%m月%d日"),
        *("%s", "%Y%m%dT%H%M%SZ"),
    ],
)
@pytest.mark.parametrize("step", [timedelta(seconds=17), timedelta(days=1)])
def test_dates_and_times_are_masked_immediately(time_format, step):
    assert_stable(make_specs(5, prompt=lambda n: f"Today is {NOW + n * step:{time_format}}. {PROMPT}"), from_index=0)


@pytest.mark.parametrize(
    "make_line",
    [
        lambda n: f"Session {UUID(int=Random(n).getrandbits(128))}.",
        lambda n: f"Request req_{Random(n).getrandbits(64):016x} is open.",
        lambda n: f"user_id={n}",
        lambda n: f"This is about ticket #{4700 + n}.",
        lambda n: f"The user's name is {make_name(n)}.",
        lambda n: f"You are talking to {make_name(n)}, so be kind.",
    ],
)
def test_ids_and_labeled_names_are_masked_immediately(make_line):
    assert_stable(make_specs(6, prompt=lambda n: f"{make_line(n)}\n{PROMPT}"), from_index=0)


@pytest.mark.slow
@pytest.mark.parametrize("slot", SLOT_FILLERS)
def test_slot_is_inferred_without_restarting_baseline(slot):
    result = assert_stable(make_specs(90, prompt=lambda n: SLOT_FILLERS[slot](n, PROMPT)))

    assert [verdict.match.label for verdict in result.verdicts].count("learning") == 20


@pytest.mark.slow
@pytest.mark.parametrize("slot", ["user name", "balance", "trailing context", "all slots"])
def test_digest_is_independent_of_slot_values(slot):
    first = analyze_specs(make_specs(35, prompt=lambda n: SLOT_FILLERS[slot](n, PROMPT)))
    second = analyze_specs(make_specs(35, prompt=lambda n: SLOT_FILLERS[slot](n + 500, PROMPT)))

    assert first.digests[-1] == second.digests[-1]


def test_name_that_varies_only_after_learning_is_a_slot():
    result = analyze_specs(make_specs(90, prompt=lambda n: SLOT_FILLERS["user name"](n * (n > 50), PROMPT)))

    assert result.fingerprint_labels == []
    assert set(result.digests[56:]) == {result.digests[0]}


def test_daily_name_is_a_slot_from_third_day():
    specs = make_specs(24 * 6, prompt=lambda n: f"{PROMPT} Escalate to {make_name(n // 24)} if in doubt.")
    result = analyze_specs(specs, minutes_apart=60)

    assert result.labels.count("invalidated") == 1
    assert len(set(result.digests[48:])) == 1


def test_name_next_to_low_cardinality_word_is_a_slot():
    def make_prompt(n):
        plan = ["plus", "basic", "basic", "basic", "basic", "premium"][n % 6]
        return f"{PROMPT} The traveler is {make_name(n)}, on the {plan} plan."

    assert_stable(make_specs(60, prompt=make_prompt))


def test_entirely_dynamic_prompt_is_one_slot():
    result = assert_stable(make_specs(60, prompt=make_context))

    assert result.view.profile.fingerprint.slots == ("the whole system prompt",)


def test_rarely_omitted_block_includes_its_tags():
    def make_prompt(n):
        block = "" if n in range(25, 50, 4) else f"<documents> {make_context(n)} </documents>"
        return f"Be kind. {block} {PROMPT}"

    assert_stable(make_specs(110, prompt=make_prompt), from_index=50)


@pytest.mark.parametrize("seed", range(3))
def test_rarely_present_block_includes_its_heading(seed):
    def make_prompt(n):
        block = f"## Relevant articles\n{make_context(n + 500 * seed)}" if n % 9 == 8 else ""
        return f"Be kind.\n{block}\n{PROMPT}"

    assert_stable(make_specs(150, prompt=make_prompt), from_index=100)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_boilerplate_in_retrieved_text_is_part_of_slot(seed):
    def make_prompt(n):
        count = 3 if n in range(40, 120, 20) else 2 if n > 120 else 6
        documents = (f"{make_context(9 * n + k + 5000 * seed)}\nWas this article helpful?\n" for k in range(count))
        return f"Be kind.\n{''.join(documents)}{PROMPT}"

    assert_stable(make_specs(150, prompt=make_prompt))


def test_order_of_tools_and_json_keys_is_ignored():
    def make_tools(n):
        key_order, tool_order = 1 - n % 2 * 2, 1 - n % 3 % 2 * 2
        properties = dict([("a", {"type": "string"}), ("b", {})][::key_order])
        schema = dict([("type", "object"), ("properties", properties)][::key_order])
        return [{"name": "look", "parameters": schema}, "check"][::tool_order]

    assert_stable(make_specs(8, tools=make_tools), from_index=0)


@pytest.mark.slow
@pytest.mark.parametrize("get_seed", [lambda n: n, lambda n: n % 2, lambda n: n // 6, lambda n: n % 20 == 19])
def test_dynamic_tool_list_is_masked(get_seed):
    result = assert_stable(make_specs(120, tools=lambda n: sample_tools(get_seed(n))))

    assert result.view.profile.fingerprint.slots == ("the tool list",)


@pytest.mark.parametrize("get_limit", [lambda n: 4000 - 7 * n, lambda n: Random(n).choice([256, 1024])])
def test_dynamic_max_tokens_is_masked(get_limit):
    result = assert_stable(make_specs(60, parameters=lambda n: {"temperature": 0.2, "max_tokens": get_limit(n)}))

    assert result.view.profile.fingerprint.slots == ("max_tokens",)


def test_tool_calls_do_not_affect_digest():
    assert_stable(make_specs(9, script=lambda n: ["", "look", "look check! check"][n % 3]), from_index=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "nodes",
    [
        GRAPH_NODES,
        {name: node | {"prompt": None} for name, node in GRAPH_NODES.items()},
        {name: {"prompt": f"{PROMPT}\nYou are the {name} step."} for name in GRAPH_NODES},
    ],
    ids=["distinct prompts", "no content", "shared preamble"],
)
def test_graph_node_first_seen_after_learning_keeps_digest(nodes):
    assert_stable(make_specs(150, steps=lambda n: sample_graph_path(n, nodes)))


def test_graph_digest_is_independent_of_path_order():
    scenarios = ([{"steps": sample_graph_path(n + offset)} for n in range(20)] for offset in range(4))

    assert len({analyze_specs(specs).digests[-1] for specs in scenarios}) == 1


def test_alternating_prompts_are_one_version():
    assert_stable(make_specs(150, steps=lambda n: [sample_graph_path(n)[-1]]))


def test_optional_sub_agent_call_keeps_digest():
    specs = interleave_specs(make_specs(50), {"sub_agent": {"prompt": "You check stock."}}, every=7)

    assert_stable(specs, from_index=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "missing",
    [
        {"prompt": None},
        {"tools": None},
        {"parameters": None},
        {"model": None},
        {"prompt": PROMPT[:100]},
        {"prompt": PROMPT[:120] + "..."},
        {"resource": None},
    ],
    ids=str,
)
def test_unknown_component_is_not_a_change(missing):
    complete = {"resource": {"service.version": "1.0"}}

    assert_stable(interleave_specs(make_specs(60, **complete), complete | missing, every=3), from_index=0)
    assert_stable([complete | missing, *make_specs(40, **complete)], from_index=1)


@pytest.mark.parametrize("first", [0, 1])
def test_toggling_content_capture_keeps_digest(first):
    halves = [make_specs(40), make_specs(40, prompt=None, tools=None, parameters=None)]

    assert_stable(halves[first] + halves[1 - first], from_index=0)


def test_truncation_caused_by_long_context_keeps_digest():
    assert_stable(make_specs(80, prompt=lambda n: f"{PROMPT}\n{make_context(n)}\nNow answer the question."[:1024]))


@pytest.mark.parametrize("marker", ["... [truncated]", " <truncated 120 chars>", "…(output truncated)"])
def test_prompt_with_truncation_marker_is_unknown(marker):
    assert_stable(make_specs(30) + make_specs(30, prompt=PROMPT[:110] + marker), from_index=0)


def test_pod_and_host_names_are_ignored():
    def make_resource(n):
        return {"k8s.pod.name": f"shop-{n % 3}", "service.instance.id": str(n), "host.name": f"node-{n % 2}"}

    assert_stable(make_specs(9, resource=make_resource), from_index=0)
