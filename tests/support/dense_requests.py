"""Requests that are filled with tiny elements, which take the most memory per byte to parse."""

from driftprint.translator.otlp.encoding import encode_delimited, encode_tag
from driftprint.translator.otlp.signal import Signal

RECORD_PATTERNS = ("resources", "scopes", "spans", "model spans", "log records")
VALUE_PATTERNS = ("attributes", "resource attributes", "events", "ids", "packed", "array items", "log attributes")


def nest_fields(payload, *field_numbers):
    for field_number in reversed(field_numbers):
        payload = encode_delimited(encode_tag(field_number), payload)
    return payload


def encode_attribute(key, value, field_number=9):
    return nest_fields(nest_fields(key, 1) + nest_fields(value, 2), field_number)


def encode_span(operation, fields=b"", number=1):
    ids = nest_fields(number.to_bytes(16), 1) + nest_fields(number.to_bytes(8), 2)
    return nest_fields(ids + encode_attribute(b"gen_ai.operation.name", nest_fields(operation, 1)) + fields, 2)


def make_dense_request(pattern, count):
    """Return the signal and the body of a request with `count` elements of the kind that `pattern` names."""
    match pattern:
        case "resources":
            return Signal.TRACES, b"\x0a\x00" * count
        case "resource attributes":
            return Signal.TRACES, nest_fields(
                nest_fields(b"\x0a\x00" * count, 1) + nest_fields(encode_span(b"chat"), 2), 1
            )
        case "scopes":
            return Signal.TRACES, nest_fields(b"\x12\x00" * count, 1)
        case "log records":
            return Signal.LOGS, nest_fields(nest_fields(b"gen_ai.choice", 2, 12) + b"\x12\x00" * count, 1, 2)
        case "log attributes":
            return Signal.LOGS, nest_fields(nest_fields(b"gen_ai.choice", 12) + b"\x32\x00" * count, 1, 2, 2)
        case "spans":
            spans = nest_fields(nest_fields(b"gen", 5), 2) * count
        case "model spans":
            spans = b"".join(encode_span(b"chat", number=number) for number in range(1, count + 1))
        case "array items":
            spans = encode_span(
                b"chat", encode_attribute(b"gen_ai.input.messages", nest_fields(b"\x0a\x00" * count, 5))
            )
        case "messages":
            text = b"[%b{}]" % (b"{}," * (count // 2))
            spans = encode_span(b"chat", encode_attribute(b"gen_ai.input.messages", nest_fields(text, 1)))
        case "arguments":
            text = b'{"rows":[%b{}]}' % (b'{"a":"bc"},' * (count // 2))
            spans = encode_span(b"execute_tool", encode_attribute(b"gen_ai.tool.call.arguments", nest_fields(text, 1)))
        case "prompt lines":
            text = "😀".encode() + b"a\n" * count
            spans = encode_span(b"chat", encode_attribute(b"gen_ai.system_instructions", nest_fields(text, 1)))
        case "packed":
            spans = encode_span(b"chat", nest_fields(b"\x01" * count, 6))
        case _:
            field_number = {"attributes": 9, "events": 11, "ids": 1}[pattern]
            spans = encode_span(b"chat", nest_fields(b"", field_number) * count)
    return Signal.TRACES, nest_fields(spans, 1, 2)
