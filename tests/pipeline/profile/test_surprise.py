from driftprint.config.root import Settings
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.request_agent import RequestAgent


def test_known_risky_tool_is_surprising_only_for_a_request_that_never_led_to_it():
    agent, profiler = RequestAgent(lookup_rate=0), Profiler(Settings())
    tasks = agent.random.choices(range(10), k=300)
    profiler.add_runs([agent.generate_run(task, task, "send_mail" * (task < 3)) for task in tasks])
    same_path_runs = [agent.generate_run(task, 0, "send_mail") for task in (0, 9)]
    usual, unusual = profiler.add_runs(same_path_runs).verdicts
    assert unusual.surprise > usual.surprise + 3
