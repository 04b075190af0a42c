"""Hypothesis strategies for attribute values, and a reference OTLP/JSON encoder."""

from base64 import b64decode

from google.protobuf.json_format import MessageToDict
from hypothesis import strategies as st

scalars = st.one_of(st.text(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.binary())
python_values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)
attribute_maps = st.dictionaries(st.text(min_size=1), python_values, max_size=5)


def encode_otlp_json(message):
    """Return the document that the Collector would write."""
    return _convert_ids_to_hex(MessageToDict(message, use_integers_for_enums=True))


def _convert_ids_to_hex(node):
    if isinstance(node, list):
        return [_convert_ids_to_hex(item) for item in node]
    if not isinstance(node, dict):
        return node
    ids = {key: b64decode(node[key]).hex() for key in ("traceId", "spanId", "parentSpanId") if key in node}
    return {key: _convert_ids_to_hex(value) for key, value in node.items()} | ids
