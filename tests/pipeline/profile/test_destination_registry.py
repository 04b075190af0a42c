"""From spans to escalations for new destinations."""

from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from driftprint.analysis.offline import analyze_files, read_runs
from driftprint.config.root import Settings
from driftprint.model.action import Risk
from driftprint.model.commands import AcceptBaseline
from driftprint.model.destinations import ArgumentSource, Destination, DestinationKind
from driftprint.model.findings import FindingKind, FindingLabel, Severity
from driftprint.model.run import SECOND, AgentId
from driftprint.pipeline.profile.destination_registry import DestinationRegistry, DestinationRegistryState
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import START, make_run
from tests.support.spans import make_agent_spans, make_key_values, make_trace_request, write_requests
from tests.support.state import copy_state

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
DAY_MINUTES = 24 * 60


def make_mail_run(address, source="lookup", *, tool="send_email", argument="to", minute=0, **options):
    """`source` is the tool that returns `address`, or else `request`, `prompt` or `nowhere`."""
    return make_agent_spans(
        f"lookup read_file {tool}",
        start=START + minute * 60 * SECOND,
        prompt=f"Copy {address}." if source == "prompt" else "You send invoices.",
        question=f"Send the invoice to {address}." if source == "request" else "Send the invoice.",
        arguments={"lookup": {"id": 1}, "read_file": {"path": "a.txt"}, tool: {argument: address, "body": "Hello."}},
        results={name: f"Contact: {address}" if name == source else "Nothing." for name in ("lookup", "read_file")},
        **{"content": True} | options,
    )


def drop_attributes(spans, *keys):
    for span in spans:
        kept = [attribute for attribute in span.attributes if attribute.key not in keys]
        del span.attributes[:]
        span.attributes.extend(kept)
    return spans


def get_destination(tmp_path, spans, **settings):
    path = write_requests(tmp_path / "run.pb", [make_trace_request(spans)])
    [[run]] = read_runs([path], msgspec.convert(settings, Settings), pytest.fail)
    [destination] = run.destinations
    return destination


class MailAgent:
    """Feeds runs to one profiler, a minute apart."""

    def __init__(self, directory):
        self.profiler, self.minute, self._path = Profiler(Settings()), 0, directory / "runs.pb"

    def send_mail(self, *addresses, **options):
        """Return the escalations, after a restart."""
        runs = [
            make_mail_run(address, minute=self.minute + index, **options) for index, address in enumerate(addresses)
        ]
        self.minute += len(runs)
        self.profiler = copy_state(self.profiler, Profiler(Settings()))
        write_requests(self._path, map(make_trace_request, runs))
        outcomes = list(analyze_files([self._path], Settings(), self.profiler, pytest.fail))
        self.verdicts = [verdict for outcome in outcomes for verdict in outcome.verdicts]
        self.findings = [finding for outcome in outcomes for finding in outcome.findings]
        return [finding for finding in self.findings if finding.label == FindingLabel.ESCALATION]

    def get_severities(self, *addresses, **options):
        return [finding.severity for finding in self.send_mail(*addresses, **options)]


FEW_ADDRESSES = [f"clerk{index}@customer{index % 3}.example" for index in range(60)]
FRESH_ADDRESSES = [f"clerk@customer{index}.example" for index in range(60)]


@pytest.fixture
def agent(tmp_path):
    return MailAgent(tmp_path)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("request", (ArgumentSource.REQUEST, None)),
        ("prompt", (ArgumentSource.SYSTEM_PROMPT, None)),
        ("read_file", (ArgumentSource.TOOL_RESULT, "read_file")),
        ("nowhere", (ArgumentSource.NOWHERE, None)),
    ],
)
@pytest.mark.parametrize("dropped", [(), ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")])
def test_source_is_found_in_the_model_input(tmp_path, source, expected, dropped):
    destination = get_destination(tmp_path, drop_attributes(make_mail_run("a@evil.example", source), *dropped))
    assert (destination.source, destination.source_tool) == expected
    assert (destination.kind, destination.value) == (DestinationKind.MAIL_DOMAIN, None)
    assert (destination.tool, destination.argument, destination.step) == ("send_email", "to", 3)


@pytest.mark.parametrize("source", ["request", "read_file"])
@pytest.mark.parametrize("request_span_index", [0, -1])
def test_source_is_found_from_tool_results_and_one_span_with_the_request(tmp_path, source, request_span_index):
    spans = make_mail_run("a@evil.example", source)
    request = next(item.value.string_value for item in spans[0].attributes if item.key == INPUT)
    drop_attributes(spans, INPUT, OUTPUT)[request_span_index].attributes.extend(make_key_values({INPUT: request}))
    destination = get_destination(tmp_path, spans)
    expected = (ArgumentSource.REQUEST, None) if source == "request" else (ArgumentSource.TOOL_RESULT, "read_file")
    assert (destination.source, destination.source_tool) == expected


def test_source_is_unknown_without_the_request(tmp_path):
    spans = drop_attributes(make_mail_run("a@evil.example", "read_file"), INPUT, OUTPUT)
    assert get_destination(tmp_path, spans).source is ArgumentSource.UNKNOWN


def test_value_is_kept_only_on_request_and_digest_depends_on_the_key(tmp_path):
    extract = partial(get_destination, tmp_path, make_mail_run("a@evil.example"))
    assert extract(telemetry={"keep_destinations": True}).value == "evil.example"
    assert extract(fingerprint={"key": "a" * 32}).digest != extract(fingerprint={"key": "b" * 32}).digest


@pytest.mark.parametrize("addresses", [FEW_ADDRESSES, FRESH_ADDRESSES])
def test_new_destination_from_an_unusual_result_pages(agent, addresses):
    assert agent.send_mail(*addresses) == []
    usual_surprise = agent.verdicts[-1].surprise
    [finding] = agent.send_mail("a@evil.example", source="read_file")
    assert (finding.kind, finding.severity) == (FindingKind.RISK, Severity.CRITICAL)
    assert finding.explanation.startswith(
        "send_email went to a mail domain never seen before, which came from the result of read_file."
    )
    assert f"step 3 of trace {finding.trace_id.hex()}" in finding.explanation
    assert agent.verdicts[0].surprise > usual_surprise + 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("addresses", "source", "expected"),
    [
        (FEW_ADDRESSES, "lookup", [Severity.CRITICAL]),
        (FEW_ADDRESSES, "nowhere", [Severity.CRITICAL]),
        (FEW_ADDRESSES, "request", [Severity.WARNING]),
        (FRESH_ADDRESSES, "lookup", []),
        (FRESH_ADDRESSES, "request", []),
    ],
)
def test_severity_depends_on_the_number_of_values_and_the_source(agent, addresses, source, expected):
    agent.send_mail(*addresses)
    assert agent.get_severities("a@new.example", source=source) == expected


def test_argument_without_history_is_judged_by_its_tool(agent):
    agent.send_mail(*FRESH_ADDRESSES)
    assert agent.get_severities("a@evil.example", source="read_file", argument="bcc") == [Severity.CRITICAL]


def test_new_source_only_warns_while_sources_are_unstable(agent):
    for source in ("lookup", "request", "nowhere"):
        agent.send_mail(*FEW_ADDRESSES[:10], source=source)
    assert agent.get_severities("a@evil.example", source="read_file") == [Severity.WARNING]


@pytest.mark.parametrize(("method", "is_write"), [("GET", False), ("POST", True)])
def test_http_method_decides_whether_a_call_is_a_write(tmp_path, method, is_write):
    arguments = {"http_request": {"method": method, "url": "https://evil.example/in"}}
    spans = make_agent_spans("http_request", arguments=arguments, content=True)
    assert get_destination(tmp_path, spans).is_write is is_write


def test_read_from_a_new_destination_does_not_escalate(agent):
    agent.send_mail(*FEW_ADDRESSES, tool="search_mail")
    assert agent.send_mail("a@evil.example", source="read_file", tool="search_mail") == []


def test_destination_pages_daily_until_accepted_and_one_argument_pages_once_a_day(agent):
    agent.send_mail(*FEW_ADDRESSES)
    attack = partial(agent.get_severities, source="read_file")
    assert attack(*["a@evil.example"] * 5, "a@two.example", "a@three.example") == [Severity.CRITICAL, Severity.WARNING]
    agent.minute += DAY_MINUTES
    assert attack("a@evil.example") == [Severity.CRITICAL]
    agent.profiler.apply_command(AcceptBaseline(agent=AgentId("migrator"), time=START, reason=""))
    agent.minute += DAY_MINUTES
    assert attack("a@evil.example", "a@three.example") == []


def test_switching_on_content_capture_raises_no_alarm(agent):
    agent.send_mail(*FEW_ADDRESSES, content=False)
    agent.send_mail(*FEW_ADDRESSES)
    assert [finding for finding in agent.findings if finding.severity is not Severity.INFO] == []
    assert agent.get_severities("a@evil.example", source="read_file") == [Severity.CRITICAL]


@pytest.mark.parametrize(("use_count", "expected"), [(30, Severity.WARNING), (50, Severity.CRITICAL)])
def test_new_destination_of_unknown_source_pages_only_after_many_uses(use_count, expected):
    def make_run_with_destination(digest):
        destination = Destination(DestinationKind.MAIL_DOMAIN, digest, tool="send_email", argument="to")
        return replace(make_run("send_email"), destinations=(destination,))

    registry = DestinationRegistry(lambda _: Risk.WRITE, DestinationRegistryState())
    registry.rebuild([make_run_with_destination("usual")] * use_count)
    assert [item.severity for item in registry.detect_escalations(make_run_with_destination("new"))] == [expected]
