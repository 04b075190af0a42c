"""The subset of a run that drift detection retains, and its packed form."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

from msgspec import Struct, msgpack

from driftprint.model.compression import compress, decompress
from driftprint.model.run import AgentId, AnswerFeatures, CallPath, Run


class RunSample(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    path: bytes
    """The encoded `CallPath`, so that snapshots and restores copy bytes and build no objects."""
    trace_id: bytes
    start: int
    duration: int
    model_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    turn_output_tokens: tuple[int | None, ...]
    answer: AnswerFeatures | None
    request_sketch: bytes | None = None
    """Omitted by `to_run`, so that it reaches no exported baseline."""

    @classmethod
    def from_run(cls, run: Run) -> Self:
        return cls(
            encode_path(run.path),
            run.trace_id,
            run.start,
            run.end - run.start,
            run.model_calls,
            run.input_tokens,
            run.output_tokens,
            run.reasoning_tokens,
            run.turn_output_tokens,
            run.answer,
            run.request_sketch,
        )

    def to_run(self, agent: AgentId) -> Run:
        return Run(
            agent,
            self.trace_id,
            b"",
            self.start,
            self.start + self.duration,
            decode_path(self.path),
            model_calls=self.model_calls,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            reasoning_tokens=self.reasoning_tokens,
            turn_output_tokens=self.turn_output_tokens,
            answer=self.answer,
        )


_SAMPLES_DECODER, _PATH_DECODER = msgpack.Decoder(list[RunSample]), msgpack.Decoder(CallPath)


def pack_samples(samples: Sequence[RunSample]) -> bytes:
    return compress(msgpack.encode(samples))


def unpack_samples(packed: bytes) -> list[RunSample]:
    return _SAMPLES_DECODER.decode(decompress(packed)) if packed else []


@lru_cache(maxsize=8192)
def encode_path(path: CallPath) -> bytes:
    return msgpack.encode(path)


@lru_cache(maxsize=1024)
def decode_path(encoded_path: bytes) -> CallPath:
    return _PATH_DECODER.decode(encoded_path)
