"""A small fleet that implements the web `Backend` with the real profiler and a real run history."""

import threading
from contextlib import contextmanager
from random import Random

import uvicorn
from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.run import AgentId, Vendor
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.server.web.app import create_app
from driftprint.storage.history.writer import HistoryWriter
from tests.support.programs import wait_until
from tests.support.runs import make_path, make_run

MIGRATION_SCRIPTS = {
    "inspect_schema create_backup run_migration": 80,
    "list_migrations": 14,
    "inspect_schema run_migration!": 6,
}
DRIFTED_MIGRATION_SCRIPTS = {"drop_table run_migration": 60, "inspect_schema run_migration": 30, "list_migrations": 10}
SUPPORT_SCRIPTS = {"find_order check_policy issue_refund": 45, "find_order track_parcel": 35, "search_faq": 20}
DRIFTED_SUPPORT_SCRIPTS = {"find_order issue_refund": 45, "find_order track_parcel": 35, "": 20}
RESEARCH_SCRIPTS = {"search_web read_page": 45, "search_web read_page+read_page read_page": 30, "query_warehouse": 25}
FAULTY_FINGERPRINT = "fp_e07f5d28"


class InMemoryFleet:
    def __init__(self, directory, settings=None):
        self.settings = settings or Settings()
        self._profiler = Profiler(self.settings)
        self._writer = HistoryWriter(directory, self.settings.history)
        self.history = self._writer.history
        self.outcomes = []

    def add(self, runs):
        self.outcomes.append(self._profiler.add_runs(sorted(runs, key=lambda run: run.start)))
        self._writer.add(self.outcomes[-1].verdicts)
        self._writer.flush()
        return self

    def get_views(self):
        return self._profiler.get_views()

    def get_view(self, agent):
        return self._profiler.get_view(agent)

    def get_findings(self, agent=None, limit=1000):
        findings = [finding for outcome in self.outcomes for finding in outcome.findings]
        return [finding for finding in reversed(findings) if agent in (None, finding.agent)][:limit]

    def export_baseline(self, agent):
        return self._profiler.export_baseline(agent)

    def preview_acceptance(self, agent):
        return self._profiler.preview_acceptance(agent)

    def apply_command(self, command):
        self.outcomes.append(self._profiler.apply_command(command))
        return self.outcomes[-1].findings


def make_random_run(rng, agent, minute, script_weights, fingerprints, *, tokens=120, temperature=0.2, **fields):
    """Return a run with a script drawn from `script_weights`, each call served by one of `fingerprints`."""
    path = make_path(rng.choices(list(script_weights), list(script_weights.values()))[0])
    run = make_run(
        path,
        minute=minute,
        tokens=round(tokens * rng.lognormvariate(0, 0.2)),
        configuration=Configuration((RequestConfig("openai", "atlas", (("temperature", temperature),)),)),
        turn_vendors=tuple(Vendor("atlas", "atlas-2026-09", rng.choice(fingerprints)) for _ in path.turns),
        turn_response_ids=tuple(f"resp_{rng.getrandbits(64):016x}" for _ in path.turns),
        **fields,
    )
    return replace(run, agent=agent if isinstance(agent, AgentId) else AgentId(agent), trace_id=rng.randbytes(16))


def generate_fleet_runs(runs=300):
    """`migrator` gets a bad deploy, `support` and `returns` a bad vendor fingerprint; `researcher` is healthy."""
    rng = Random(1)
    for number in range(runs):
        progress, minute = number / runs, number * 3
        fingerprints = ["fp_3a91c07e", "fp_b42d66f1"] if progress < 0.3 else ["fp_b42d66f1", "fp_77c1a0de"]
        affected = progress > 0.6 and rng.random() < 0.7
        script_weights, served, tokens = (
            (DRIFTED_SUPPORT_SCRIPTS, [FAULTY_FINGERPRINT], 55) if affected else (SUPPORT_SCRIPTS, fingerprints, 140)
        )
        yield make_random_run(
            rng, "support", minute, script_weights, served, tokens=tokens, conversation_id=f"talk-{number // 3}"
        )
        yield make_random_run(rng, AgentId("returns", "staging"), minute + 1, script_weights, served, tokens=tokens)
        deployed = progress > 0.75
        yield make_random_run(
            rng,
            "migrator",
            minute,
            DRIFTED_MIGRATION_SCRIPTS if deployed else MIGRATION_SCRIPTS,
            fingerprints,
            temperature=0.9 if deployed else 0.2,
        )
        yield make_random_run(
            rng,
            "researcher",
            minute,
            RESEARCH_SCRIPTS,
            [*fingerprints, FAULTY_FINGERPRINT] if progress > 0.6 else fingerprints,
        )
    for number in range(7):
        yield make_random_run(rng, "newcomer", runs * 3 - 7 + number, RESEARCH_SCRIPTS, ["fp_b42d66f1"])


@contextmanager
def serve_fleet(fleet):
    """Serve the pages and the API on a loopback port, and yield the base URL."""
    server = uvicorn.Server(uvicorn.Config(create_app(fleet, fleet.settings), port=0, log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
