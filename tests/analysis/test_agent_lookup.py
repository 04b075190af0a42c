import pytest

from driftprint.analysis.agent_lookup import find_agent
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId


def test_namespace_is_required_only_for_an_ambiguous_name():
    agents = [AgentId("a/b"), AgentId("unique", "prod"), AgentId("shared"), AgentId("shared", "prod")]
    assert [find_agent(name, agents) for name in ("a/b", "unique", "default/shared", "prod/shared")] == agents
    with pytest.raises(InputError, match="default/shared and prod/shared"):
        find_agent("shared", agents)
