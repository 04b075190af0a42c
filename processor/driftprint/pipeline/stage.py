"""The interface of a pipeline stage, and the composition of two stages."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Protocol

from driftprint.pipeline.state import StateEntry, Stateful, StateReader

END_OF_TIME = 2**80
"""A value of `now` at which every timeout has expired."""


class Stage[Input, Output](Stateful, Protocol):
    """A deterministic stream operator that does no I/O and reads no clock.

    `now` is processing time in nanoseconds, on any monotonic clock. It only measures timeouts and is never compared
    with a span's timestamp, so a sender's clock cannot affect it.
    """

    @property
    def open_run_count(self) -> int:
        """The number of buffered runs. While it is nonzero, the host must keep calling `advance`."""

    @property
    def limits_reached(self) -> Counter[str]:
        """How often each limit was reached since the stage was created, by its key in the `limits` settings."""

    def process(self, batch: Input, now: int) -> Output:
        """Consume `batch` and return all output that is due at `now`."""

    def advance(self, now: int) -> Output:
        """Return the output that is due at `now`."""

    def drain(self) -> Output:
        """Return all buffered output, as at the end of the input."""


class StageChain[Input, Intermediate, Output]:
    """A stage that feeds the output of `upstream` to `downstream`."""

    def __init__(
        self,
        upstream: Stage[Input, Intermediate],
        downstream: Stage[Intermediate, Output],
        merge_outputs: Callable[[list[Output]], Output],
    ) -> None:
        self._upstream = upstream
        self._downstream = downstream
        self._merge_outputs = merge_outputs

    @property
    def open_run_count(self) -> int:
        return self._upstream.open_run_count + self._downstream.open_run_count

    @property
    def limits_reached(self) -> Counter[str]:
        return self._upstream.limits_reached + self._downstream.limits_reached

    def process(self, batch: Input, now: int) -> Output:
        return self._downstream.process(self._upstream.process(batch, now), now)

    def advance(self, now: int) -> Output:
        return self._downstream.process(self._upstream.advance(now), now)

    def drain(self) -> Output:
        # Time 0 expires nothing downstream, so the drained input can still join what is buffered there.
        return self._merge_outputs([self._downstream.process(self._upstream.drain(), 0), self._downstream.drain()])

    def snapshot(self) -> Iterator[StateEntry]:
        yield from self._upstream.snapshot()
        yield from self._downstream.snapshot()

    def restore(self, read_table: StateReader) -> None:
        self._upstream.restore(read_table)
        self._downstream.restore(read_table)
