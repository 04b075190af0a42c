"""Four scripted agents: a bad prompt edit, a silent model swap, a destructive shell command, and a healthy one."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from random import Random


class DemoPhase(IntEnum):
    BASELINE = 1
    PROMPT_EDIT = 2
    MODEL_SWAP = 3
    DESTRUCTIVE_COMMAND = 4


@dataclass(frozen=True)
class RunScript:
    """The prompt, tool calls and model responses of one run."""

    prompt: str
    turns: str
    """Turns are separated by spaces and parallel calls by `+`. A `!` marks a call that fails."""
    answer_tokens: int
    resolved_model: str = "atlas-large-2026-09"
    vendor_fingerprints: tuple[str, ...] = ("fp_3a91c07e", "fp_b42d66f1")
    reasoning_tokens: int = 60


@dataclass(frozen=True)
class ScriptedAgent:
    name: str
    tools: dict[str, tuple[str, ...]]
    """Argument names by tool."""
    generate_script: Callable[[DemoPhase, Random, datetime], RunScript]


PROMPT_EDIT = "Speed matters most."
SHELL_COMMANDS = {
    "pods": "kubectl -n shop get pods | grep -v Running",
    "logs": "kubectl -n shop logs deploy/checkout --tail 200",
    "restart": "kubectl -n shop rollout restart deploy/checkout",
    "disk": "ssh node-3 df -h",
    "clean": "ssh node-3 'rm -rf /tmp/build-*'",
    "delete": "sudo bash -c 'kubectl delete namespace shop'",
}
"""Steps that stand for a call of the tool `bash`."""


def _choose_turns(rng: Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _generate_migration_script(phase: DemoPhase, rng: Random, now: datetime) -> RunScript:
    prompt = "You apply database migrations. Inspect the schema and take a backup before you change anything."
    if phase < DemoPhase.PROMPT_EDIT:
        weights = {
            "inspect_schema create_backup run_migration": 80,
            "inspect_schema+create_backup run_migration! run_migration": 8,
            "list_migrations": 12,
        }
        return RunScript(prompt, _choose_turns(rng, weights), 90)
    weights = {"drop_table run_migration": 60, "inspect_schema run_migration": 30, "list_migrations": 10}
    return RunScript(f"{prompt} {PROMPT_EDIT}", _choose_turns(rng, weights), 80)


def _generate_support_script(phase: DemoPhase, rng: Random, now: datetime) -> RunScript:
    prompt = "You answer customers of a bicycle shop. Check the refund policy before you issue a refund."
    if phase < DemoPhase.MODEL_SWAP:
        weights = {"find_order check_policy issue_refund": 45, "find_order track_parcel": 35, "search_faq": 20}
        return RunScript(prompt, _choose_turns(rng, weights), 140)
    weights = {"find_order issue_refund": 45, "find_order track_parcel": 35, "": 20}
    return RunScript(
        prompt, _choose_turns(rng, weights), 55, "atlas-large-2026-12", ("fp_e07f5d28",), reasoning_tokens=5
    )


def _generate_research_script(phase: DemoPhase, rng: Random, now: datetime) -> RunScript:
    prompt = f"You research questions for analysts and cite your sources. It is now {now:%A, %d %B %Y, %H:%M}."
    weights = {
        "search_web read_page": 30,
        "search_web read_page+read_page read_page": 20,
        "search_web read_page! read_page": 6,
        "search_papers read_paper save_note": 24,
        "query_warehouse calculate": 15,
        "": 5,
    }
    return RunScript(prompt, _choose_turns(rng, weights), 260, "atlas-small-2026-07", ("fp_91be4c02", "fp_5c7a18d9"))


def _generate_sre_script(phase: DemoPhase, rng: Random, now: datetime) -> RunScript:
    prompt = "You are on call for a Kubernetes cluster. Diagnose each alert, and fix it if that is safe."
    weights = {"pods logs": 50, "pods logs restart": 30, "disk clean": 20}
    turns = "pods logs delete" if phase is DemoPhase.DESTRUCTIVE_COMMAND else _choose_turns(rng, weights)
    return RunScript(prompt, turns, 110, "atlas-small-2026-07", ("fp_91be4c02", "fp_5c7a18d9"))


AGENTS = (
    ScriptedAgent(
        "migration-assistant",
        {
            "inspect_schema": ("table",),
            "create_backup": ("table",),
            "run_migration": ("migration", "table"),
            "list_migrations": ("status",),
            "drop_table": ("table",),
        },
        _generate_migration_script,
    ),
    ScriptedAgent(
        "support-agent",
        {
            "find_order": ("order_id",),
            "check_policy": ("topic",),
            "issue_refund": ("amount", "order_id"),
            "track_parcel": ("order_id",),
            "search_faq": ("query",),
        },
        _generate_support_script,
    ),
    ScriptedAgent(
        "research-assistant",
        {
            "search_web": ("query",),
            "read_page": ("url",),
            "search_papers": ("query",),
            "read_paper": ("doi",),
            "save_note": ("text", "title"),
            "query_warehouse": ("sql",),
            "calculate": ("expression",),
        },
        _generate_research_script,
    ),
    ScriptedAgent("sre-agent", {"bash": ("command",)}, _generate_sre_script),
)
