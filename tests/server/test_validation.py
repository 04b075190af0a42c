import pytest

from driftprint.config.root import Settings
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.errors import InputError
from driftprint.server.validation import ValidatingTranslator
from driftprint.translator.otlp.signal import Signal
from tests.support.spans import make_agent_spans, make_span, make_trace_request

BODIES = [make_trace_request([span]) for span in make_agent_spans("look check save", content=True)]


def translate_requests(bodies):
    return list(ValidatingTranslator(Settings(), b"key", SelfMetrics()).translate_requests(Signal.TRACES, bodies))


def test_small_requests_share_a_batch_that_has_the_spans_of_each():
    [(batch, request_count)] = translate_requests(BODIES)
    [(expected, _)] = translate_requests([b"".join(BODIES)])
    assert (request_count, batch.analyzed_count) == (len(BODIES), len(BODIES))
    assert batch.spans == expected.spans


def test_a_root_span_that_overtakes_its_children_is_kept_among_many_small_requests():
    bodies = [make_trace_request([make_span("GET", {"url.path": "/" * 500}, trace=trace)]) for trace in range(1, 21)]
    [(batch, _)] = translate_requests(bodies)
    assert len(batch.spans) == len(bodies)


@pytest.mark.parametrize("invalid_body", [b"not protobuf", BODIES[0][:-9], b"\n\x04\x12\x02\x12\x01"])
def test_an_invalid_request_does_not_affect_its_neighbors(invalid_body):
    (first, _), (error, _), (last, _) = translate_requests([BODIES[0], invalid_body, BODIES[1]])
    assert isinstance(error, InputError)
    assert (first.analyzed_count, last.analyzed_count) == (1, 1)


def test_the_halves_of_a_request_are_both_invalid():
    results = translate_requests([BODIES[0][:50], BODIES[0][50:]])
    assert [type(result) for result, _ in results] == [InputError, InputError]
