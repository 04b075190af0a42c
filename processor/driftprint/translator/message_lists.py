"""Lazy views of a list of chat messages in each encoding. Roles are cheap to read, and the rest is parsed on demand."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct, json

from driftprint.translator.attribute_layout import ABSENT, IndexedItem
from driftprint.translator.cache import SizedCache
from driftprint.translator.otlp.values import decode_value, find_member_text, get_text
from driftprint.translator.request_config import extract_text
from driftprint.translator.scalars import JSON_ERRORS

Message = dict[str, Any]

_structured_prompt_cache: SizedCache[bytes, str | None] = SizedCache(8)
_json_prompt_cache: SizedCache[int, tuple[Raw, str | None]] = SizedCache(8)
"""The last message of each length. LangChain's per-message ids would flood a cache that is keyed by content."""


class MessageList[Item]:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items

    def get_role(self, item: Item) -> str | None:
        raise NotImplementedError

    def parse_message(self, item: Item) -> Message:
        raise NotImplementedError

    def get_prompt(self, item: Item) -> str | None:
        """Return the text of a system message."""
        return extract_text(self.parse_message(item))


class _LangChainKwargs(Struct, gc=False):
    type: str | None = None


class _MessageHeader(Struct, gc=False):
    role: str | None = None
    type: str | None = None
    kwargs: _LangChainKwargs | None = None


_HEADER_DECODER = json.Decoder(_MessageHeader | tuple[str, Raw])


class JsonMessageList(MessageList[Raw]):
    """Items are JSON objects or `[role, content]` pairs. LangChain nests the message in `kwargs` or `data`."""

    def get_role(self, item: Raw) -> str | None:
        try:
            header = _HEADER_DECODER.decode(item)
        except JSON_ERRORS:
            return None
        if isinstance(header, tuple):
            return str(header[0])
        role: str | None = header.role or (header.kwargs and header.kwargs.type) or header.type
        return role

    def parse_message(self, item: Raw) -> Message:
        try:
            message = json.decode(item)
        except JSON_ERRORS:
            return {}
        if type(message) is not dict:
            return {"content": message[-1]} if type(message) is list and message else {}
        nested = None if "role" in message else message.get("kwargs") or message.get("data")
        return nested if type(nested) is dict else message

    def get_prompt(self, item: Raw) -> str | None:
        entry = _json_prompt_cache.get(len(item))
        if entry is None or entry[0] != item:
            entry = _json_prompt_cache.put(len(item), (item.copy(), super().get_prompt(item)), 2 * len(item))
        return entry[1]


class StructuredMessageList(MessageList[bytes]):
    """Items are encoded OTLP map values, as in log records."""

    def get_role(self, item: bytes) -> str | None:
        return find_member_text(item, b"role")

    def parse_message(self, item: bytes) -> Message:
        message = decode_value(item)
        return message if type(message) is dict else {}

    def get_prompt(self, item: bytes) -> str | None:
        if item in _structured_prompt_cache:
            return _structured_prompt_cache[item]
        return _structured_prompt_cache.put(item, super().get_prompt(item), 2 * len(item))


class IndexedMessageList(MessageList[IndexedItem]):
    """Items are flattened into the indexed attribute keys of one span."""

    def __init__(self, items: Sequence[IndexedItem], row: list[bytes]) -> None:
        self.items, self._row = items, row

    def get_role(self, item: IndexedItem) -> str | None:
        return get_text(self._row[item.members.get("role", ABSENT)])

    def parse_message(self, item: IndexedItem) -> Message:
        return item.read(self._row)
