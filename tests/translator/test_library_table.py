"""The library table of `docs/telemetry.md` against the captures."""

from pathlib import Path

import pytest

from driftprint.analysis.offline import read_runs
from driftprint.config.root import Settings
from driftprint.translator.coverage import Coverage, CoverageField
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow

COLUMNS = [
    CoverageField.AGENT_NAME,
    CoverageField.TOOL_CALLS,
    CoverageField.TOOL_FAILURES,
    CoverageField.TOKENS,
    CoverageField.SYSTEM_PROMPT,
    CoverageField.TOOL_SCHEMAS,
    CoverageField.GENERATION_PARAMETERS,
    CoverageField.VENDOR_FINGERPRINT,
]
CAPTURES_BY_ROW = {
    "[Claude Code, Claude Agent SDK]": "claude-code-2.1.361-*events codex-0.183.0-*events",
    "[Gemini CLI]": "gemini-cli-0.72.0-*",
    "OpenTelemetry `genai-openai`,": "otel-genai-openai.[cd]* otel-genai-anthropic.* anthropic.otel-genai-*",
    "OpenTelemetry `genai-langchain`": "otel-genai-langgraph.*",
    "OpenTelemetry `genai-openai-agents`": "otel-genai-openai-agents.*",
    "OpenTelemetry `openai-v2`": "otel-openai-v2.*",
    "OpenTelemetry `openai-agents-v2`": "otel-openai-agents-v2.*",
    "Google ADK 2": "google-adk.content google-adk.default",
    "Google ADK 1": "google-adk-1.14.*",
    "pydantic-ai": "*pydantic-ai.*",
    "Strands": "strands.*",
    "Microsoft Agent Framework": "ms-agent-framework.*",
    "Semantic Kernel": "semantic-kernel.*",
    "AutoGen": "autogen.own",
    "Haystack": "haystack.own haystack.own-no-content",
    "LiteLLM": "litellm.*",
    "Logfire, OpenAI and": "openai.logfire* anthropic.logfire",
    "Logfire, OpenAI Agents": "openai-agents.logfire*",
    "MLflow Tracing, OpenAI": "openai.mlflow langgraph.mlflow",
    "MLflow Tracing, DSPy": "dspy.mlflow",
    "Vercel": "vercel-*",
    "OpenLLMetry, OpenAI client": "openllmetry-*openai.*",
    "OpenLLMetry, LangGraph": "openllmetry-langgraph.*",
    "OpenLLMetry, Anthropic": "anthropic.openllmetry",
    "OpenLLMetry, OpenAI Agents": "openai-agents.openllmetry",
    "OpenLLMetry, Agno": "agno.openllmetry-*",
    "OpenLLMetry, CrewAI": "crewai.openllmetry*",
    "OpenInference, OpenAI client": "openinference-openai.*",
    "OpenInference, LangGraph": "openinference-langgraph.default* openinference-openai-agents.*",
    "OpenInference, Anthropic": "anthropic.openinference",
    "OpenInference, Agno": "agno.openinference smolagents.openinference",
    "OpenInference, AutoGen": "autogen.openinference",
    "OpenInference, CrewAI": "crewai.openinference*",
    "OpenInference, DSPy": "dspy.openinference",
    "OpenInference, Haystack": "haystack.openinference",
    "OpenInference, LlamaIndex": "llamaindex.openinference",
    "OpenLIT, OpenAI client": "openlit-openai.*",
    "OpenLIT, CrewAI": "crewai.openlit",
    "OpenLIT, LangGraph": "langgraph.openlit openai-agents.openlit",
    "LangSmith": "langsmith-*",
    "Langfuse": "langfuse-*openai.* langfuse-langgraph.*",
    "Genkit": "genkit.own",
    "Laminar": "openai.laminar",
    "Spring AI": "spring-ai.content",
    "AG2": "ag2.own",
}
"""Patterns of capture directories, by the beginning of the row's first cell."""

TABLE = (ROOT / "docs/telemetry.md").read_text().partition("| Content by default |\n")[2].partition("\n\n")[0]
ROWS = [[cell.strip() for cell in line.strip("|").split("|")] for line in TABLE.splitlines()[1:]]


def measure_coverage(directory):
    coverage = Coverage()
    for runs in read_runs(sorted(directory.glob("*.jsonl*")), Settings(), pytest.fail):
        coverage.record_runs(runs)
    return coverage


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_row_matches_its_captures(row):
    """A cell with a qualifier, such as `○ LangGraph`, is not checked."""
    (patterns,) = (patterns for prefix, patterns in CAPTURES_BY_ROW.items() if row[0].startswith(prefix))
    directories = [path for pattern in patterns.split() for path in Path(__file__).parent.glob(f"*/{pattern}")]
    assert directories
    mismatches = []
    for directory in directories:
        coverage = measure_coverage(directory)
        has_content = coverage.is_available(CoverageField.ARGUMENT_NAMES)
        expected = {"●": True, "○": has_content, "+": "-plus-" in directory.name, "–": False}
        mismatches += [
            f"{directory.name}: {field} is {mark}"
            for field, mark in zip(COLUMNS, row[1:-1], strict=True)
            if mark in expected and coverage.is_available(field) != expected[mark]
        ]
    assert mismatches == []
