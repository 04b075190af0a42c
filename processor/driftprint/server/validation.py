"""Validation and translation of untrusted OTLP bodies, from the receivers and from Kafka."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby

from driftprint.config.logs import log
from driftprint.config.root import Settings
from driftprint.evaluators.runner import needs_content
from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.errors import InputError
from driftprint.server.error_isolation import report_error
from driftprint.translator.batch import SpanBatch
from driftprint.translator.otlp.decoder import join_requests
from driftprint.translator.otlp.json import convert_to_protobuf
from driftprint.translator.otlp.json_values import NESTING_ERROR
from driftprint.translator.otlp.parsing_limits import ParsingLimitError, apply_protobuf_limits, check_json_limits
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import SMALL_REQUEST_BYTES, RequestTranslator

MAX_REPAIRED_JSON_BYTES = 16 * 2**20
"""Repairing nonstandard JSON takes up to 12 times its size in memory."""
MAX_JOINED_BYTES = 2**20
"""The total size up to which requests are translated as one. It is too small to exceed `MAX_RECORD_BYTES`."""
_SIZE_CLASS_LIMITS = SMALL_REQUEST_BYTES, 2**16
"""Only requests of one size class are joined, since small ones are translated differently. Larger ones gain nothing."""


class ValidatingTranslator:
    """Applies the parsing limits. Any failure is counted, logged, and raised as `InputError`."""

    def __init__(self, settings: Settings, hash_key: bytes, metrics: SelfMetrics) -> None:
        self._translator = RequestTranslator(settings, hash_key, keep_content=needs_content(settings))
        self._metrics = metrics

    def translate_requests(
        self, signal: Signal, bodies: Sequence[bytes]
    ) -> Iterator[tuple[SpanBatch | InputError, int]]:
        """Translate protobuf `bodies`, and yield each result with the number of consecutive bodies that it covers.

        A batch costs as much as about 15 spans, so short valid bodies share one. Call this from one thread only.
        """
        for _, items in groupby(bodies, lambda body: bisect_left(_SIZE_CLASS_LIMITS, len(body))):
            group = list(items)
            if (batch := self._translate_joined(signal, group)) is not None:
                yield batch, len(group)
                continue
            for body in group:
                try:
                    yield self._translate_request(signal, body), 1
                except InputError as error:
                    yield error, 1

    def convert_json(self, signal: Signal, body: bytes) -> bytes:
        """Convert an OTLP/JSON `body` to protobuf. This method is thread-safe."""
        with self._report_failure(signal):
            check_json_limits(body)
            return convert_to_protobuf(signal, body or b"{}", MAX_REPAIRED_JSON_BYTES)

    def _translate_joined(self, signal: Signal, bodies: list[bytes]) -> SpanBatch | None:
        """Return `None` if `bodies` must be translated one by one, which also attributes and reports any error."""
        if len(bodies) > 1 and len(bodies[0]) <= _SIZE_CLASS_LIMITS[-1] and sum(map(len, bodies)) <= MAX_JOINED_BYTES:
            with suppress(Exception):
                body = apply_protobuf_limits(signal, join_requests(signal, bodies))
                return self._translator.translate(signal, body, is_small=len(bodies[0]) <= SMALL_REQUEST_BYTES)
        return None

    def _translate_request(self, signal: Signal, body: bytes) -> SpanBatch:
        with self._report_failure(signal):
            if (reduced_body := apply_protobuf_limits(signal, body)) is not body:
                self._metrics.limits_reached.labels("record_bytes").inc()
            return self._translator.translate(signal, reduced_body)

    @contextmanager
    def _report_failure(self, signal: Signal) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if isinstance(error, ParsingLimitError):
                self._metrics.limits_reached.labels("empty_records").inc()
            elif NESTING_ERROR in str(error):
                self._metrics.limits_reached.labels("nesting").inc()
            log.warning("invalid OTLP request", signal=signal, cause=str(error))
            raise
        except Exception as error:
            report_error(self._metrics, ErrorStage.ANALYSIS, "request translation", error)
            raise InputError("internal error while parsing the request; see Driftprint's log") from None
