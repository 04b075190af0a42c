"""The positions of the semantic fields in spans that share one sequence of attribute keys.

A position indexes a span's row: its encoded attribute values, followed by an empty value at position `ABSENT`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from driftprint.translator.attribute_index import AttributeIndex
from driftprint.translator.convention import SemanticField
from driftprint.translator.otlp.values import decode_string, get_text

ABSENT = -1

_SDK_ATTRIBUTE_LIMIT = 128
_MAX_INDEXED_KEY_LENGTH = 200
_IDENTIFYING_FIELDS = {
    *(SemanticField.KIND, SemanticField.OPERATION, SemanticField.AGENT, SemanticField.CONFIGURED_AGENT),
    *(SemanticField.TOOL, SemanticField.MCP_METHOD, SemanticField.PROVIDER, SemanticField.MODEL),
    *(SemanticField.RESOLVED_MODEL, SemanticField.INPUT_TOKENS, SemanticField.OUTPUT_TOKENS),
}
_LOW_CARDINALITY_FIELDS = [field for field in SemanticField if field < SemanticField.RESPONSE_ID]
_LARGE_FIELDS = (SemanticField.PROMPT, SemanticField.TOOLS, SemanticField.TOOL_ANNOTATIONS)
_SPLIT_RESPONSE_FIELDS = {
    SemanticField.ANSWER,
    SemanticField.USAGE,
    SemanticField.REQUESTED_TOOLS,
    SemanticField.REQUESTED_TOOLS_MARKER,
}
_MODEL_CONTENT_FIELDS = {SemanticField.INPUT, SemanticField.PARAMETERS, SemanticField.OUTPUT, *_SPLIT_RESPONSE_FIELDS}

NamedPositions = list[tuple[str, int]]


class IndexedItem(NamedTuple):
    """The positions of one item of a list that is flattened into indexed keys."""

    members: dict[str, int]
    tool_calls: dict[int, dict[str, int]]

    def read(self, row: Sequence[bytes]) -> dict[str, Any]:
        item: dict[str, Any] = {name: get_text(row[position]) for name, position in self.members.items()}
        if self.tool_calls:
            calls = (self.tool_calls[index] for index in sorted(self.tool_calls))
            item["tool_calls"] = [{name: get_text(row[position]) for name, position in call.items()} for call in calls]
        return item


class AttributeLayout:
    def __init__(self, keys: Sequence[bytes], index: AttributeIndex) -> None:
        self.key_count, self.row_length = len(keys), len(keys) + 1
        self.generation_parameters: NamedPositions = []
        self.behavior_attributes: NamedPositions = []
        self.runtime_attributes: NamedPositions = []
        self._ranked_positions: dict[SemanticField, list[tuple[int, int]]] = defaultdict(list)
        self._items: dict[SemanticField, dict[int, IndexedItem]] = defaultdict(dict)
        for position, key in enumerate(keys):
            self._add_key(decode_string(key), position, index)
        self._add_conditional_keys(keys, index)
        self.positions = {
            field: [position for _, position in sorted(ranked)] for field, ranked in self._ranked_positions.items()
        }
        """The positions of each field, in order of precedence."""
        lists = {
            field: [items[number] for number in sorted(items)]
            for field, items in self._items.items()
            if self._is_complete_list(field)
        }
        self.input_items = lists.get(SemanticField.INPUT)
        self.output_items = lists.get(SemanticField.OUTPUT)
        self.tool_items = lists.get(SemanticField.TOOLS, [])
        self.truncated_input_item = None if self.input_items else self._items[SemanticField.INPUT].get(0)
        """The first message of an input that lost other messages to the SDK's attribute limit."""

        user_attributes = [*self.behavior_attributes, *self.runtime_attributes]
        self.is_plain = not user_attributes and _IDENTIFYING_FIELDS.isdisjoint(self.positions)
        self.tool_item_positions = [position for item in self.tool_items for position in item.members.values()]
        self.large_positions = self._list_positions(_LARGE_FIELDS)
        cache_key = self._list_positions(_LOW_CARDINALITY_FIELDS) + self.tool_item_positions
        cache_key += [position for _, position in (*self.generation_parameters, *user_attributes)]
        self.small_key_positions = [position for position in cache_key if position not in self.large_positions]
        self.large_key_positions = [position for position in cache_key if position in self.large_positions]

        self.conversation = self.find_position(SemanticField.CONVERSATION)
        self.segment = self.find_position(SemanticField.SEGMENT)
        self.response_id = self.find_position(SemanticField.RESPONSE_ID)
        self.call_id = self.find_position(SemanticField.CALL_ID)
        self.input_tokens = self.find_position(SemanticField.UNCACHED_INPUT_TOKENS, SemanticField.INPUT_TOKENS)
        self.input_excludes_cache = SemanticField.UNCACHED_INPUT_TOKENS in self.positions
        cache_positions = map(self.find_position, (SemanticField.CACHE_READ_TOKENS, SemanticField.CACHE_WRITE_TOKENS))
        self.cache_tokens = [position for position in cache_positions if position != ABSENT]
        self.output_tokens = self.find_position(SemanticField.OUTPUT_TOKENS)
        self.reasoning_tokens = self.find_position(SemanticField.REASONING_TOKENS)
        self.metadata = self.find_position(SemanticField.METADATA)
        self.arguments = self.find_position(SemanticField.ARGUMENTS)
        self.argument_envelope = index.argument_envelopes.get(decode_string((*keys, b"")[self.arguments]))
        self.requested_arguments = self.find_position(SemanticField.REQUESTED_ARGUMENTS)
        self.transcript = self.find_position(SemanticField.TRANSCRIPT)
        self.result_or_error = self.find_position(SemanticField.RESULT_OR_ERROR)
        self.json_or_error = self.find_position(SemanticField.JSON_OR_ERROR)
        self.result = self.find_position(
            SemanticField.RESULT, SemanticField.RESULT_OR_ERROR, SemanticField.JSON_OR_ERROR
        )
        self.usage = self.find_position(SemanticField.USAGE)
        self.answer = self.find_position(SemanticField.ANSWER)
        self.requested_tools = self.find_position(SemanticField.REQUESTED_TOOLS)
        self.requested_tools_marker = self.find_position(SemanticField.REQUESTED_TOOLS_MARKER)
        self.prompt = self.find_position(SemanticField.PROMPT)
        self.parameters = self.find_position(SemanticField.PARAMETERS)
        self.inputs = self.positions.get(SemanticField.INPUT, ())
        self.outputs = self.positions.get(SemanticField.OUTPUT, ())
        self.has_split_response = not _SPLIT_RESPONSE_FIELDS.isdisjoint(self.positions)
        self.has_model_content = any(
            field in self.positions or self._items.get(field) for field in _MODEL_CONTENT_FIELDS
        )
        self.has_tool_content = self.arguments != ABSENT or self.result != ABSENT

    def find_position(self, *fields: SemanticField) -> int:
        """Return the preferred position of the first of `fields` that is present, or `ABSENT`."""
        return next(iter(self._list_positions(fields)), ABSENT)

    def _list_positions(self, fields: Sequence[SemanticField]) -> list[int]:
        return [position for field in fields for position in self.positions.get(field, ())]

    def _add_key(self, key: str, position: int, index: AttributeIndex) -> None:
        for field, rank in index.fields_by_key.get(key, ()):
            self._ranked_positions[field].append((rank, position))
        for field, _ in index.fields_by_key.get(index.aliases.get(key, ""), ()):
            self._ranked_positions[field].append((-1, position))  # A user's alias precedes all conventions.
        if parameter := index.find_parameter(index.aliases.get(key, key)):
            self.generation_parameters.append((parameter, position))
        if key in index.behavior_attributes:
            self.behavior_attributes.append((index.behavior_attributes[key], position))
        if key in index.runtime_attributes:
            self.runtime_attributes.append((index.runtime_attributes[key], position))
        for field, pattern in index.indexed_patterns if len(key) < _MAX_INDEXED_KEY_LENGTH else ():
            if match := pattern.fullmatch(key):
                item = self._items[field].setdefault(int(match["index"]), IndexedItem({}, {}))
                call_index = match.groupdict().get("call")
                members = item.tool_calls.setdefault(int(call_index), {}) if call_index else item.members
                members[match["member"]] = position

    def _add_conditional_keys(self, keys: Sequence[bytes], index: AttributeIndex) -> None:
        for required_key, fields in index.conditional_fields:
            for field, key in fields.items() if required_key.encode() in keys else ():
                if key.encode() in keys:
                    self._ranked_positions[field].append((index.max_rank, keys.index(key.encode())))

    def _is_complete_list(self, field: SemanticField) -> bool:
        """Return whether the list lost no items. At the attribute limit, an SDK drops the first or last attributes."""
        items = self._items[field]
        if self.key_count != _SDK_ATTRIBUTE_LIMIT:
            return bool(items)
        groups = [members for item in items.values() for members in (item.members, *item.tool_calls.values())]
        positions = [position for members in groups for position in members.values()]
        is_contiguous = len(items) == max(items, default=0) + 1
        is_interior = min(positions) > 0 and max(positions) < self.key_count - 1
        # The input is what overflows, and libraries may keep a few attributes after it.
        return is_contiguous and is_interior and field is not SemanticField.INPUT
