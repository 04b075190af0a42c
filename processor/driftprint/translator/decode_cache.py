"""Memoized results per resource, per sequence of attribute keys, and per set of low-cardinality values."""

from typing import Any

from driftprint.config.root import Settings
from driftprint.translator.actions.extractor import ActionExtractor
from driftprint.translator.attribute_index import AttributeIndex
from driftprint.translator.attribute_layout import AttributeLayout
from driftprint.translator.batch import (
    InternedMetadata,
    SpanContent,
    SpanMetadata,
    SpanOrigin,
    SpanRole,
    intern_metadata,
)
from driftprint.translator.cache import SizedCache
from driftprint.translator.content_extractor import ContentExtractor
from driftprint.translator.destinations.extractor import DestinationExtractor
from driftprint.translator.key_filter import KeyFilter
from driftprint.translator.name_filter import NameFilter
from driftprint.translator.otlp.decoder import ScopeKey, decode_attribute_keys, decode_resource
from driftprint.translator.otlp.values import decode_string
from driftprint.translator.request_config import normalize_tools
from driftprint.translator.resources import extract_origin
from driftprint.translator.span_classifier import RawSpan, SpanClassifier, read_tool_definitions

MetadataKey = tuple[Any, ...]
"""The inputs of classification: source, layout, `SpanKind`, LangChain metadata, and low-cardinality values."""


class SpanSource:
    """A resource and an instrumentation scope, with what has been learned from their spans."""

    __slots__ = ("_roles", "has_content_on_spans", "log_metadata", "needs_results", "origin", "plain_metadata")

    def __init__(self, origin: SpanOrigin) -> None:
        self.plain_metadata = intern_metadata(SpanMetadata(SpanRole.PLAIN, origin))
        self.origin = self.plain_metadata.metadata.origin
        self.log_metadata = intern_metadata(SpanMetadata(SpanRole.LOG_RECORD, self.origin))
        self.has_content_on_spans = False
        self.needs_results = True
        """Whether tool results must be parsed from model inputs. A framework reports them on its tool spans."""
        self._roles: set[SpanRole] = set()

    def record_role(self, role: SpanRole) -> None:
        self._roles.add(role)
        self.needs_results = not self._roles >= {SpanRole.AGENT, SpanRole.TOOL}


class DecodeCache:
    def __init__(self, settings: Settings, hash_key: bytes, keep_content: bool) -> None:
        self._settings, self.keep_content = settings, keep_content
        self.index = AttributeIndex(settings)
        self.key_filter = KeyFilter(hash_key, settings.telemetry.allowed_names)
        self.name_filter = NameFilter(hash_key, settings.telemetry.allowed_names)
        actions = ActionExtractor(settings.actions, hash_key)
        self.classifier = SpanClassifier(settings, self.index, self.key_filter, self.name_filter, actions)
        destinations = DestinationExtractor(hash_key, self.name_filter, settings.telemetry.keep_destinations)
        self.extractor = ContentExtractor(
            self.classifier, self.key_filter, self.name_filter, destinations, actions, hash_key
        )
        self.metadata: SizedCache[MetadataKey, InternedMetadata] = SizedCache(32)
        self._layouts_by_encoding: SizedCache[bytes, AttributeLayout] = SizedCache(16)
        self._layouts_by_keys: SizedCache[tuple[bytes, ...], AttributeLayout] = SizedCache(16)
        self._sources: SizedCache[ScopeKey, SpanSource] = SizedCache(8)
        self._tool_definitions: SizedCache[InternedMetadata, tuple[dict[str, Any], ...]] = SizedCache(16)
        self._values_by_length: SizedCache[int, bytes] = SizedCache(8)

    def get_source(self, key: ScopeKey) -> SpanSource:
        if (source := self._sources.get(key)) is None:
            resource, name, version = decode_resource(key[0]), decode_string(key[1]), decode_string(key[2])
            origin = extract_origin(resource, name, version, self.index, self.name_filter, self._settings.telemetry)
            source = self._sources.put(key, SpanSource(origin), sum(map(len, key)))
        return source

    def get_layout(self, keys: list[bytes]) -> AttributeLayout:
        layout = self._layouts_by_keys.get(cache_key := tuple(keys))
        return layout or self._layouts_by_keys.put(cache_key, AttributeLayout(keys, self.index), _estimate_size(keys))

    def get_layouts(self, encoded_keys: list[bytes]) -> list[AttributeLayout]:
        get_cached = self._layouts_by_encoding.get
        return [get_cached(keys) or self._add_layout(keys) for keys in encoded_keys]

    def classify_span(self, key: MetadataKey, span: RawSpan, is_log: bool = False) -> InternedMetadata:
        """Handle a miss in `metadata`. Sources with equal origins, such as a deployment's pods, share one result."""
        source: SpanSource = key[0]
        origin_key = (source.origin, *key[1:])
        if (interned := self.metadata.get(origin_key)) is None:
            interned = self.metadata.put(origin_key, self.classifier.classify_span(span, source.origin, is_log))
        source.record_role(interned.role)
        return self.metadata.put(key, interned, sum(len(part) + 40 for part in key if type(part) is bytes))

    def intern_values(self, values: list[bytes]) -> list[bytes]:
        """Replace large values with equal earlier objects, whose hashes are cached. Comparing beats rehashing."""
        get, put = self._values_by_length.get, self._values_by_length.put
        return [cached if (cached := get(len(raw))) == raw else put(len(raw), raw, len(raw)) for raw in values]

    def create_content(self, interned: InternedMetadata, layout: AttributeLayout, row: list[bytes]) -> SpanContent:
        if (definitions := self._tool_definitions.get(interned)) is None:
            definitions = tuple(normalize_tools(read_tool_definitions(layout, row)) or ())
            self._tool_definitions.put(interned, definitions, 2_000 * len(definitions))
        return SpanContent(definitions)

    def _add_layout(self, encoded_keys: bytes) -> AttributeLayout:
        keys = decode_attribute_keys(encoded_keys)
        return self._layouts_by_encoding.put(encoded_keys, self.get_layout(keys), _estimate_size(keys))


def _estimate_size(keys: list[bytes]) -> int:
    """Estimate the bytes that the layout of `keys` retains."""
    return 4_000 + 4 * sum(map(len, keys))
