"""Synthetic agent views, for tests of renderers."""

from msgspec.structs import replace

from driftprint.model import views
from driftprint.model.action import Risk
from driftprint.model.run import AgentId
from tests.support.runs import START, make_path


def make_agent_view(name="migrator", *, namespace="default", modes=3, tools=6, vendors=3, totals=None, **profile):
    """Extra keyword arguments replace fields of the primary profile."""
    scores = views.Scores(200, modes, 0.9, 0.02, "excellent", 0.98, 0.1, "high", "pass", ())
    primary = views.ProfileView(
        fingerprint=views.FingerprintView("sha256:" + "ab" * 32),
        health="healthy",
        live=True,
        run_count=200,
        first_seen=START,
        last_seen=START,
        baseline=views.BaselineView("b1", 200, START, START, False),
        scores=scores,
        modes=tuple(
            views.ModeView(f"m{n}", f"look → step_{n}", 9, 0.5 ** (n + 1), make_path("look")) for n in range(modes)
        ),
        evidence=0.25,
        incident=None,
    )
    return views.AgentView(
        agent=AgentId(name, namespace),
        service="shop",
        last_seen=START,
        totals=totals or views.AgentTotals(runs=200, outliers=4, last_trace=bytes(range(16))),
        profiles=(replace(primary, **profile),),
        tools=tuple(views.ToolView(f"tool_{n}", Risk.READ, 100 + n, 0) for n in range(tools)),
        vendors=tuple(views.VendorView("fingerprint", f"fp_{n}", START, START + n, 9, 0.1, ()) for n in range(vendors)),
        coverage=(),
        coverage_gaps=(),
    )
