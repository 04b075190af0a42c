import pytest

from driftprint.translator.coverage import EXPIRY_RUN_COUNT, Coverage
from tests.support.assembly import assemble_single_run
from tests.support.spans import make_agent_spans


def make_run_without_content():
    return assemble_single_run(make_agent_spans("look"), scope="opentelemetry.instrumentation.genai.langchain")


def test_gap_states_the_missing_field_its_impact_and_the_library_setting():
    coverage = Coverage()
    coverage.record_runs([make_run_without_content()])
    assert "tool calls" in coverage.available_fields
    assert (
        "no system prompt seen, so prompt edits will not change the fingerprint; "
        "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
    ) in coverage.gaps


def test_content_switch_is_not_advised_when_it_is_on():
    coverage = Coverage()
    coverage.record_runs([assemble_single_run(make_agent_spans("look", content=True))])
    (gap,) = (gap for gap in coverage.gaps if "system prompt" in gap)
    assert gap.endswith("; content capture is already on")


def test_field_expires_after_runs_without_it():
    without_content = make_run_without_content()
    with_content = assemble_single_run(make_agent_spans("look", content=True, prompt="Be careful.", tools=["look"]))
    coverage = Coverage()
    coverage.record_runs([without_content, with_content])
    assert "system prompt" in coverage.available_fields
    for _ in range(EXPIRY_RUN_COUNT + 10):
        coverage.record_runs([without_content])
    assert "system prompt" not in coverage.available_fields


@pytest.mark.parametrize(
    ("scope", "advice"),
    [
        ("opentelemetry.instrumentation.anthropic", "set TRACELOOP_TRACE_CONTENT=true"),
        ("ai", "set recordInputs and recordOutputs to true"),
        ("aiokafka", "enable content capture in aiokafka"),
        ("org.springframework.boot", "set spring.ai.tools.observations.include-content=true"),
    ],
)
def test_advice_is_specific_to_the_library(scope, advice):
    coverage = Coverage()
    coverage.record_runs([assemble_single_run(make_agent_spans("look"), scope=scope)])
    (gap,) = (gap for gap in coverage.gaps if "argument names" in gap)
    assert gap.endswith(f"; {advice}")
