"""The figures on the incident, run and agent pages agree with the API and the history."""

import re
from random import Random
from statistics import fmean, median

import pytest

from driftprint.analysis.forensics.formatting import format_percent
from driftprint.analysis.times import format_time
from driftprint.model import urls
from driftprint.model.run import SECOND, AgentId
from driftprint.pipeline.assembly.stage_output import PartialRun, PartialRunKind, RunBatch
from driftprint.server.web.path_diagram import build_diagram
from tests.support.fleet import InMemoryFleet, make_random_run
from tests.support.page_text import connect_client, get_text, get_urls
from tests.support.runs import START, make_path, make_run

pytestmark = pytest.mark.slow

AGENT, PAGE = AgentId("migrator"), "/agents/default/migrator"
INCIDENT_PAGE, API = f"{PAGE}/incidents/latest", f"/api/v1{PAGE}"
MINUTE = 60 * SECOND
USUAL = "look backup save"


def make_runs(scripts):
    return [make_run(script, minute=minute) for minute, script in enumerate(scripts)]


def get_window(text, runs, onset_index):
    """Return the runs before and after the onset that the signal chart says it shows."""
    before, after = map(int, re.search(r"Means of the (\d+) runs before the onset and the first (\d+)", text).groups())
    return runs[onset_index - before : onset_index], runs[onset_index : onset_index + after]


def test_token_incident_plots_the_lengths_with_its_onset_and_deploy(tmp_path):
    rng = Random(0)
    runs = [
        make_random_run(rng, AGENT, n, {USUAL: 1}, ["fp_1"], tokens=200 if n < 200 else 60, temperature=int(n >= 200))
        for n in range(250)
    ]
    with connect_client(InMemoryFleet(tmp_path).add(runs)) as client:
        text, markup = get_text(client, INCIDENT_PAGE), client.get(INCIDENT_PAGE).text
        [incident] = client.get(f"{API}/incidents").json()
        example_text = get_text(client, f"{PAGE}/runs/{incident['example_traces'][0]}")
    before, after = get_window(text, runs, 200)
    assert (len(before), len(after)) == (144, 50)
    means = [f"{fmean(run.turn_output_tokens[-1] for run in side):.0f}" for side in (before, after)]
    assert list(re.search(r"answers output tokens, from 0 to \d+ (\d+) (\d+)", text).groups()) == means
    assert re.search(rf"(?i)1 ?configuration changed, onset\D* {format_time(runs[200].start)}", text)
    assert '<line class="onset" x1="72.0%"' in markup

    assert f"About {incident['effect']:.0%} of the {incident['runs']} runs since" in text
    for title, side in ("Before", runs[:200]), ("After", runs[200:]):
        assert f"{title} {len(side)} runs · typically {median(run.output_tokens for run in side):,.0f} output" in text
    [example] = [run for run in after if run.trace_id.hex() == incident["example_traces"][0]]
    pointer = f"answers: {example.turn_output_tokens[-1]} output tokens in this run"
    assert f"{pointer}, typically {median(run.turn_output_tokens[-1] for run in runs[50:200]):.0f} before" in text
    assert pointer in example_text


def test_rate_is_plotted_and_examples_link_to_the_step_that_differs(tmp_path):
    scripts = [USUAL] * 150 + ["look backup save! ask", "look backup save! ask", USUAL] * 20
    with connect_client(InMemoryFleet(tmp_path).add(runs := make_runs(scripts))) as client:
        text = get_text(client, INCIDENT_PAGE)
        assert get_window(text, runs, 150)[1] == runs[150:]
        assert re.search(r"ask share of runs, from 0 to \d+% 0% 67%", text)
        assert "ask: in this run, 0% of runs before" in text
        links = get_urls(client, INCIDENT_PAGE)
        examples = [url for url in links if url.fragment == "step-4"]
        assert len(examples) >= 5
        for url in examples:
            assert url.path.split("/")[-2] in {run.trace_id.hex() for run in runs[150:] if len(run.path.calls) == 4}
            assert re.search(r'id="step-4">(?:(?!</tr>).)*ask<', client.get(url).text, re.DOTALL)
        flow_links = [url for url in links if "flow" in url.params]
        run_counts = [client.get("/api/v1/runs", params=url.params.set("limit", 1000)) for url in flow_links]
        assert [response.text.count('"span_id"') for response in run_counts] == [150, 40, 20]


def test_long_incident_shows_the_runs_nearest_to_its_onset(tmp_path):
    with connect_client(InMemoryFleet(tmp_path).add(make_runs([USUAL] * 400 + ["look save"] * 700))) as client:
        text = get_text(client, INCIDENT_PAGE)
    assert "the 300 runs before the onset and the first 600" in text
    assert "backup share of runs, from 0 to 100% 100% 0%" in text
    assert "backup: not in this run, 100% of runs before" in text


def test_escalation_links_to_its_step_even_while_the_run_is_open(tmp_path):
    fleet = InMemoryFleet(tmp_path).add(make_runs([USUAL] * 50))
    run = make_run("look+read backup read+drop_table save", minute=50)
    batch = RunBatch(partial_runs=[PartialRun(run, PartialRunKind.OPEN)])
    fleet.outcomes.append(fleet._profiler.process(batch, START + 50 * MINUTE))
    with connect_client(fleet) as client:
        [finding] = client.get(f"{API}/findings", params={"kind": "risk"}).json()
        assert finding["page"] == urls.build_run_url(AGENT, run.trace_id.hex(), run.span_id.hex()) + "#step-3"
        assert "Step 3: drop_table is a destructive tool" in get_text(client, finding["page"])
        fleet.add([run])
        step_text = re.search(r" 3 [+≠] .*? 4 ", get_text(client, finding["page"]))[0]
        assert ("drop_table escalation" in step_text, step_text.count("escalation")) == (True, 1)


def test_cut_off_lists_of_the_agent_page_can_be_opened(tmp_path):
    scripts = [f"read_{index % 30} list_{index % 30}" for index in range(120)]
    with connect_client(InMemoryFleet(tmp_path).add(make_runs(scripts))) as client:
        text, links = get_text(client, PAGE), get_urls(client, PAGE)
        [tool_link] = [url for url in links if url.params.get("tool") == "read_29"]
        assert client.get("/api/v1/runs", params=tool_link.params).text.count('"span_id"') == 4
    remainder = re.search(r"Everything else: 23 more (.*?)(Latest outliers|Ready to ship)", text)[1]
    assert re.findall(r"\d+%", remainder) == ["3%"] * 23
    assert "everything else 77%" in text
    assert len(re.findall(r"_\d+ read 4 0%", text)) == 60
    assert "Show all 60" in text


def test_diagram_keeps_the_text_of_omitted_steps():
    columns = build_diagram(make_path("a b c d e f+g+h+i+j+k l! m m n o p+q+r+s+t"))
    assert [column.omitted for column in columns if column.omitted] == [
        ("f + g + h + i + j + k", "l (fails)", "(m) ×2"),
        ("t",),
    ]


def test_agent_and_run_figures_equal_those_of_the_api(tmp_path):
    rng, weights = Random(0), {USUAL: 6, "list": 3, "look! look": 1}
    runs = [make_random_run(rng, AGENT, minute, weights, ["fp_1"]) for minute in range(199)]
    runs += (make_random_run(rng, AGENT, 199, {"look check verify": 1}, ["fp_1"]),)
    with connect_client(InMemoryFleet(tmp_path).add(runs)) as client:
        text, [profile] = get_text(client, PAGE), client.get(API).json()["profiles"]
        [run] = client.get(f"{API}/runs", params={"limit": 1}).json()
        run_text = get_text(client, run["page"])
    scores, calls = profile["scores"], [call for each in runs for call in each.path.calls if call.name == "look"]
    expected_texts = [
        f"Evidence of drift {profile['evidence']:.0%}",
        f"Outliers {format_percent(scores['outlier_rate'])}",
        f"Stability {scores['stability']:.0%} of the last {scores['runs']} runs",
        f"Modes {scores['modes']} {scores['confidence']} confidence",
        f"Baseline {profile['baseline']['runs']} runs",
        f"look read {len(calls)} {fmean(call.failed for call in calls):.0%}",
        f"save {format_percent(fmean(each.path == make_path(USUAL) for each in runs))}",
    ]
    assert [expected for expected in expected_texts if expected not in text] == []
    expected_texts = [
        f"Like its nearest mode {run['similarity']:.0%}",
        f"Surprise {run['surprise']:.1f}",
        f"Duration {run['seconds']:.0f} s {run['model_calls']} model calls",
        f"Input tokens {run['input_tokens']:,} Output tokens {run['output_tokens']:,}",
    ]
    assert [expected for expected in expected_texts if expected not in run_text] == []
