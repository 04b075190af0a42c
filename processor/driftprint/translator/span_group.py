"""Spans that share an attribute layout, processed column by column, which is much faster than span by span."""

from collections.abc import Callable, Iterable
from itertools import chain, compress, repeat
from typing import Any

from driftprint.translator.attribute_layout import ABSENT, AttributeLayout
from driftprint.translator.batch import InternedMetadata, Span, SpanRole
from driftprint.translator.decode_cache import DecodeCache, MetadataKey, SpanSource
from driftprint.translator.otlp.decoder import DELIMITER
from driftprint.translator.scalars import parse_counts, parse_ids


class SpanGroup:
    __slots__ = ("layout", "sources", "spans", "values")

    def __init__(
        self, layout: AttributeLayout, values: list[bytes], spans: list[Span], sources: list[SpanSource]
    ) -> None:
        self.layout, self.spans, self.sources = layout, spans, sources
        self.values = values
        """The encoded attribute values in row-major order. Each row ends with an empty value."""

    def get_column(self, position: int) -> list[bytes]:
        length = self.layout.row_length
        return self.values[position % length :: length]

    def get_row(self, index: int) -> list[bytes]:
        length = self.layout.row_length
        return self.values[index * length : (index + 1) * length]

    def get_rows(self) -> list[list[bytes]]:
        values, length = self.values, self.layout.row_length
        return [values[start : start + length] for start in range(0, len(values), length)]

    def select_role(self, role: SpanRole) -> SpanGroup:
        mask = [span.interned.role is role for span in self.spans]
        values = list(chain.from_iterable(compress(self.get_rows(), mask)))
        return SpanGroup(self.layout, values, list(compress(self.spans, mask)), list(compress(self.sources, mask)))

    def assign_metadata(
        self,
        cache: DecodeCache,
        labels: list[bytes],
        kinds: Iterable[int],
        langchain_metadata: Iterable[tuple[Any, ...]],
        classify_row: Callable[[MetadataKey, int], InternedMetadata],
    ) -> list[SpanRole]:
        """Set `Span.interned` on each span, and return the distinct roles.

        On a cache miss, `classify_row` is called with the cache key and the row index.
        """
        layout, get_cached = self.layout, cache.metadata.get
        for position in layout.large_positions:
            self.values[position :: layout.row_length] = cache.intern_values(self.get_column(position))
        small_values = map(DELIMITER.join, zip(labels, *map(self.get_column, layout.small_key_positions), strict=True))
        large_columns = map(self.get_column, layout.large_key_positions)
        keys = zip(self.sources, repeat(layout), kinds, langchain_metadata, small_values, *large_columns)
        results = [get_cached(key) or classify_row(key, index) for index, key in enumerate(keys)]
        for span, interned in zip(self.spans, results, strict=True):
            span.interned = interned
        return list(dict.fromkeys([interned.role for interned in dict.fromkeys(results)]))

    def read_values(self, role: SpanRole, cache: DecodeCache) -> None:
        """Set the high-cardinality fields of the spans, which must all have `role`."""
        layout, extractor = self.layout, cache.extractor
        filter_conversation_id = cache.name_filter.filter_conversation_id
        for span, conversation_id in self._zip_column(layout.conversation, parse_ids):
            span.conversation_id = filter_conversation_id(conversation_id)
        for span, segment in self._zip_column(layout.segment, iter):
            span.segment = cache.name_filter.parse_segment(segment)
        if role is SpanRole.PLAIN:
            for span, output in self._zip_column(layout.result, iter):
                extractor.extract_vendor_fingerprint(span, output)
            return
        for span, row in zip(self.spans, self.get_rows(), strict=True) if cache.keep_content else ():
            span.content = cache.create_content(span.interned, layout, row)
        id_position = layout.call_id if role is SpanRole.TOOL else layout.response_id
        for span, correlation_id in self._zip_column(id_position, parse_ids):
            span.correlation_id = correlation_id
        if role is not SpanRole.TOOL:
            self._read_prompt_and_usage(cache)
            return
        for span in self.spans:
            span.tool_call = span.interned.tool_call
        if layout.has_tool_content:
            arguments, results = self.get_column(layout.arguments), self.get_column(layout.result)
            extractor.extract_tool_calls(self.spans, layout, arguments, results)
        cache.name_filter.filter_tool_spans(self.spans)

    def _read_prompt_and_usage(self, cache: DecodeCache) -> None:
        layout, add_prompt = self.layout, cache.classifier.add_prompt
        for span, raw in self._zip_column(layout.prompt, iter):
            span.interned = add_prompt(span.interned, raw) if raw else span.interned
        for span, count in self._zip_column(layout.input_tokens, parse_counts):
            span.input_tokens = count
        if layout.cache_tokens and self.spans:
            self._add_cache_tokens()
        for span, count in self._zip_column(layout.output_tokens, parse_counts):
            span.output_tokens = count
        for span, count in self._zip_column(layout.reasoning_tokens, parse_counts):
            span.reasoning_tokens = count

    def _add_cache_tokens(self) -> None:
        """Make `Span.input_tokens` the size of the whole prompt where the producer reports only the uncached part."""
        columns = [parse_counts(self.get_column(position)) for position in self.layout.cache_tokens]
        excludes_cache = self.layout.input_excludes_cache
        for span, first, last in zip(self.spans, columns[0], columns[-1], strict=True):
            if (first or last) and span.input_tokens is not None:
                cached_count = (first or 0) + (last or 0) if len(columns) > 1 else first or 0
                if excludes_cache or span.input_tokens < cached_count:
                    span.input_tokens += cached_count

    def _zip_column[T](self, position: int, convert: Callable[[list[bytes]], Iterable[T]]) -> Iterable[tuple[Span, T]]:
        """Pair each span with its converted value. The result is empty if `position` is `ABSENT`."""
        if position == ABSENT or not self.spans:
            return ()
        return zip(self.spans, convert(self.get_column(position)), strict=True)
