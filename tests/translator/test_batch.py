from driftprint.config.root import Settings
from driftprint.translator.batch import SpanBatch, decode_spans, encode_spans, intern_metadata
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.support.spans import make_agent_spans, make_trace_request


def translate_run(keep_content):
    body = make_trace_request(make_agent_spans("look look look", trace=1, content=True, question="A private question"))
    return RequestTranslator(Settings(), b"key", keep_content).translate(Signal.TRACES, body)


def test_batch_round_trips_and_encodes_shared_metadata_once():
    batch = translate_run(keep_content=False)
    encoded = encode_spans(batch)
    assert decode_spans(encoded, SpanBatch) == batch
    assert encoded.count(b"shop") == len({span.interned for span in batch.spans}) < len(batch.spans)


def test_equal_metadata_stays_identical_after_cache_eviction():
    batch = translate_run(keep_content=False)
    intern_metadata.cache_clear()
    assert translate_run(keep_content=False) == batch
    assert decode_spans(encode_spans(batch), SpanBatch) == batch


def test_content_is_never_encoded():
    batch = translate_run(keep_content=True)
    assert batch.spans[0].content.question == "A private question"
    assert [span.content for span in decode_spans(encode_spans(batch), SpanBatch).spans] == [None] * len(batch.spans)
