"""Every page and report renders for degenerate histories, and a template cannot hide an undefined name."""

import io
from random import Random

import msgspec
import pytest
from jinja2 import UndefinedError, nodes

from driftprint.analysis.forensics import fleet, investigation
from driftprint.analysis.forensics.csv_export import write_csv
from driftprint.cli.report.forensics import build_forensics_report
from driftprint.cli.report.terminal import print_report
from driftprint.config.pages import PageSettings
from driftprint.model.run import SECOND, AgentId, CallPath, Vendor
from driftprint.server.web.html_report import HtmlReport
from driftprint.server.web.rendering import Page, PageRenderer
from tests.support.fleet import InMemoryFleet
from tests.support.runs import START, make_path, make_run

PATHS = [
    CallPath(None),
    CallPath(()),
    make_path(""),
    make_path("", "error"),
    make_path("a b!"),
    make_path("a+b+c+d+e+f " * 2 + "a b " * 9),
]
VENDORS = [None, Vendor(), Vendor("m"), Vendor(None, "", ""), Vendor("m", "m-1", "fp_1"), Vendor("n", "m-2", "fp_1")]
START_FUNCTIONS = [lambda n: START + n * SECOND, lambda n: START, lambda n: n, lambda n: START * (1 + 3 * (n == 3)) + n]


def generate_degenerate_runs(rng):
    def sample_options(choices):
        return rng.sample(choices, rng.randint(1, 2))

    get_start, conversation_ids = rng.choice(START_FUNCTIONS), sample_options([None, "", "one", "two"])
    for index in range(rng.choice([1, 2, 21, 45, 130])):
        if not index % 40:
            paths, vendors, tokens = sample_options(PATHS), sample_options(VENDORS), sample_options([None, 0, 7, 2**40])
        call_count = rng.randrange(3)
        run = make_run(
            rng.choice(paths),
            conversation_id=rng.choice(conversation_ids),
            model_calls=call_count,
            output_tokens=rng.choice(tokens),
        )
        run.turn_vendors = tuple(rng.choices(vendors, k=call_count))
        run.start = run.end = get_start(index)
        yield run


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_degenerate_runs_break_no_page_or_report(tmp_path, monkeypatch, capsys, seed):
    monkeypatch.setattr(investigation, "SAMPLE_SIZE", 100)
    source = InMemoryFleet(tmp_path / "history").add(generate_degenerate_runs(Random(seed)))
    for report in (
        investigation.investigate_agent(source, AgentId("migrator")).report,
        fleet.investigate_fleet(source),
    ):
        assert msgspec.json.decode(msgspec.json.encode(report), type=type(report)) == report
        write_csv(report, io.StringIO())
        print_report(build_forensics_report(report))
    with HtmlReport(source.settings) as html:
        html.add_outcome(source.outcomes[0])
        html.write_file(tmp_path / "report.html", source.get_views())
    assert "migrator" in capsys.readouterr().out
    assert "/agents/default/migrator/forensics" in (tmp_path / "report.html").read_text("utf-8")


def test_undefined_name_in_a_template_is_an_error():
    with pytest.raises(UndefinedError, match="'message' is undefined"):
        PageRenderer(PageSettings()).render_body(Page("error", "Title", {}), str)


def test_no_template_suppresses_undefined_names():
    """The `default` filter and type tests accept an undefined value, which would hide a renamed field."""
    environment = PageRenderer(PageSettings()).environment
    for name in environment.list_templates(extensions=["html"]):
        tree = environment.parse(environment.loader.get_source(environment, name)[0])
        assert not {node.name for node in tree.find_all(nodes.Filter)} & {"default", "d"}, name
        assert {node.name for node in tree.find_all(nodes.Test)} <= {"none"}, name
