import pytest

from tests.support.probe_agent import ScriptedAgent


@pytest.fixture
def agent():
    with ScriptedAgent() as agent:
        yield agent
