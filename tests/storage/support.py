from driftprint.model.findings import Finding, FindingKind
from driftprint.model.run import AgentId
from driftprint.pipeline.state import StateMap, StateTable

COUNTS = StateTable("test.counts", str, int)
AGENTS = StateTable("test.agents", int, AgentId)


class ExampleState:
    def __init__(self):
        self.counts, self.agents = StateMap(COUNTS), StateMap(AGENTS)

    def snapshot(self):
        yield from self.counts.snapshot()
        yield from self.agents.snapshot()

    def restore(self, read_table):
        self.counts.restore(read_table)
        self.agents.restore(read_table)


def make_finding(time, agent="a"):
    return Finding(FindingKind.RISK, "escalation", AgentId(agent), time, b"t", b"s", "digest", "baseline", "x" * 1000)


def flip_bit(data, index):
    flipped = bytearray(data)
    flipped[index // 8] ^= 1 << index % 8
    return bytes(flipped)


def iter_bit_flips(data):
    return (flip_bit(data, index) for index in range(8 * len(data)))
