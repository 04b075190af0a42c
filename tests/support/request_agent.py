"""A synthetic agent whose behavior follows from its request."""

from functools import cache
from itertools import batched
from random import Random

from driftprint.config.root import Settings
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.request_sketch import compute_request_sketch
from tests.support.runs import make_path, make_run


@cache
def get_script(task):
    """Return steps that differ between tasks. Tasks from 100 on have a tool of their own."""
    random = Random(task)
    tools = [f"find_{random.randrange(25)}" for _ in range(random.randint(1, 4))]
    return " ".join([*tools, f"find_special_{task}"] if task >= 100 else tools)


_get_path = cache(make_path)


class RequestAgent:
    def __init__(self, seed=0, has_requests=True, runs_per_day=1440, lookup_rate=0.05):
        self.random, self.has_requests, self._lookup_rate = Random(seed), has_requests, lookup_rate
        self._minute, self._interval_minutes = 0, 1440 / runs_per_day

    def generate_runs(self, count, tasks, weights=None, get_behavior=lambda task: task):
        return [self.generate_run(task, get_behavior(task)) for task in self.random.choices(tasks, weights, k=count)]

    def generate_run(self, task, behavior, extra_steps=""):
        """Return a run with a request for `task` and the steps of the task `behavior`. Some add a lookup."""
        random = self.random
        request = " ".join([*(f"word{task}x{index}" for index in range(12)), "please", str(random.randrange(10**4))])
        script = f"{get_script(behavior)} {'find_help' * (random.random() < self._lookup_rate)} {extra_steps}"
        self._minute += self._interval_minutes
        return make_run(
            _get_path(script),
            minute=self._minute,
            tokens=round((30 + 7 * (behavior % 10)) * random.lognormvariate(0, 0.2)),
            request_sketch=compute_request_sketch(request, b"") if self.has_requests else None,
        )


def simulate_long_tailed_agent(runs_per_day, day_count, seed=0):
    """Return the findings for a healthy agent with 400 Zipf-distributed tasks, of which one in 15 is destructive."""
    agent, profiler, findings = RequestAgent(seed, runs_per_day=runs_per_day), Profiler(Settings()), []
    tasks = agent.random.choices(range(400), [rank**-1.2 for rank in range(1, 401)], k=round(runs_per_day * day_count))
    for batch in batched(tasks, 2000, strict=False):
        runs = [agent.generate_run(task, task, f"cancel_{task}" * (task % 15 == 14)) for task in batch]
        findings += profiler.add_runs(runs).findings
    return findings
