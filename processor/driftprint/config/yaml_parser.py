"""A type-directed YAML parser for settings.

The target type keeps `token: 0123` and `text: no` as strings, and lets an error name the line, the key and the closest
valid key.
"""

import os
import re
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from msgspec import inspect
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from driftprint.model.errors import InputError

MAX_VALUES = 200_000
"""Counted after aliases are expanded."""

_NULL, _MERGE, _TEXT = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "str"))
_HINTS = {
    "alias": "put quotes around a value that begins with *",
    r"'\t'": "indent with spaces, not tabs",
    "mapping values": "check the indentation, and that a plain space follows each colon up to here",
}
_SHORTHAND_KEYS = {"url", "prompt"}
"""A section with one of these keys may be written as that key's value."""
_SIZE_PATTERN = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s?([kmgt])(i?)b?", re.IGNORECASE)


class SettingsParser:
    """Parses one source of settings: a file, an environment variable or a flag."""

    def __init__(self, source: str, origins: dict[str, str], base_directory: Path | None = None) -> None:
        """Record in `origins` where each key is set. Only a file has a `base_directory`, for relative paths."""
        self._source = source
        self._origins = origins
        self._base_directory = base_directory
        self._yaml = yaml.SafeLoader("")
        self._value_count = 0

    def parse_yaml(self, text: str | bytes, type_info: inspect.Type, key: str = "") -> Any:
        try:
            return self._parse_node(yaml.compose(text, yaml.SafeLoader) or ScalarNode(_NULL, ""), type_info, key)
        except yaml.MarkedYAMLError as error:
            # PyYAML's message quotes the line, which may contain a secret.
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = ", ".join(filter(None, (error.context, error.problem)))
            hint = next((f"; {hint}" for substring, hint in _HINTS.items() if substring in problem), "")
            raise InputError(f"{self._source}{line}: not YAML: {problem}{hint}") from None
        except yaml.reader.ReaderError as error:
            raise InputError(f"{self._source}: not UTF-8 text: {error.reason} at position {error.position}") from None
        except RecursionError:
            raise InputError(f"{self._source}: nested too deeply") from None

    def parse_argument(self, text: str, type_info: inspect.Type, key: str) -> Any:
        """Parse the value of a flag or variable: a scalar, a comma-separated list, or a YAML flow collection."""
        text = text.strip()
        is_list = isinstance(_unwrap_metadata(type_info), inspect.CollectionType)
        if (is_list or isinstance(_unwrap_metadata(type_info), inspect.DictType)) and text.startswith(("[", "{")):
            return self.parse_yaml(text, type_info, key)
        if is_list:
            return self._parse_node(
                SequenceNode("", [self._build_scalar_node(item.strip()) for item in text.split(",")]), type_info, key
            )
        return self._parse_node(self._build_scalar_node(text), type_info, key)

    def _build_scalar_node(self, text: str) -> ScalarNode:
        return ScalarNode(self._yaml.resolve(ScalarNode, text, (True, False)), text)

    def _parse_node(self, node: Node, type_info: inspect.Type, key: str) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            raise InputError(f"{self._source}: more than {MAX_VALUES:,} values")
        self._origins[key] = self._format_location(node)
        match type_info:
            case inspect.Metadata():
                value = self._parse_node(node, type_info.type, key)
                return self._resolve_path(value) if type_info.extra and type_info.extra.get("path") else value
            case inspect.UnionType():
                return (
                    None
                    if node.tag == _NULL
                    else self._parse_node(node, self._select_union_member(node, type_info, key), key)
                )
            case inspect.StructType():
                return self._parse_section(node, type_info, key)
            case inspect.DictType():
                return self._parse_mapping(node, type_info.value_type, key)
            case inspect.CollectionType():
                return self._parse_list(node, type_info.item_type, key)
        if isinstance(node, ScalarNode):
            return self._parse_scalar(node, type_info, key)
        return (self._parse_list if isinstance(node, SequenceNode) else self._parse_mapping)(
            node, inspect.AnyType(), key
        )

    def _parse_scalar(self, node: ScalarNode, type_info: inspect.Type, key: str) -> Any:
        text: str = node.value
        if node.tag == _NULL:
            return None
        if isinstance(type_info, inspect.StrType):
            return text
        if isinstance(type_info, inspect.LiteralType) and all(isinstance(value, str) for value in type_info.values):
            return self._match_choice(text, [str(value) for value in type_info.values], node, key)
        if key.endswith("bytes") and (size := _SIZE_PATTERN.fullmatch(text)):
            return int(float(size[1]) * (1024 if size[3] else 1000) ** ("kmgt".index(size[2].lower()) + 1))
        if isinstance(type_info, inspect.IntType | inspect.FloatType) and re.fullmatch(r"\d{1,20}", text):
            return int(text)  # YAML 1.1 parses 010 as octal.
        if key.endswith("bytes") and node.tag == _TEXT:
            raise self._build_error(node, key, "expected a size, such as `64 MiB` or `2GB`")
        try:
            return self._yaml.construct_object(node)
        except ValueError:
            raise self._build_error(node, key, "not a valid index or date") from None

    def _parse_list(self, node: Node, item_type: inspect.Type, key: str) -> list[Any]:
        items = node.value if isinstance(node, SequenceNode) else [] if node.tag == _NULL else [node]
        return [self._parse_node(item, item_type, f"{key}[{index}]") for index, item in enumerate(items)]

    def _parse_mapping(self, node: Node, value_type: inspect.Type, key: str) -> dict[str, Any]:
        return {
            name.value: self._parse_node(item, value_type, _join_key(key, name))
            for name, item in self._resolve_pairs(node, key)
        }

    def _parse_section(self, node: Node, type_info: inspect.StructType, key: str) -> dict[str, Any]:
        fields = {field.encode_name: field.type for field in type_info.fields}
        if type_info.tag_field:
            fields[type_info.tag_field] = inspect.LiteralType((str(type_info.tag),))
        if isinstance(node, ScalarNode) and node.tag != _NULL and (shorthand := _SHORTHAND_KEYS & fields.keys()):
            return {name: self._parse_node(node, fields[name], key) for name in shorthand}
        values = {}
        for name, item in self._resolve_pairs(node, key):
            if name.value not in fields:
                raise self._build_error(
                    name, _join_key(key, name), f"no such key. {_suggest_key(name.value, type_info)}"
                )
            values[name.value] = self._parse_node(item, fields[name.value], _join_key(key, name))
        return values

    def _resolve_pairs(self, node: Node, key: str) -> list[tuple[Node, Node]]:
        if node.tag == _NULL:
            return []
        if not isinstance(node, MappingNode):
            raise self._build_error(node, key, "expected `key: value` lines")
        inherited: dict[str, tuple[Node, Node]] = {}
        explicit: dict[str, tuple[Node, Node]] = {}
        for name, item in node.value:
            self._value_count += 1
            if not isinstance(name, ScalarNode) or self._value_count > MAX_VALUES:
                raise self._build_error(name, key, f"keys must be plain text, and at most {MAX_VALUES:,}")
            if name.tag == _MERGE:
                for parent in item.value if isinstance(item, SequenceNode) else [item]:
                    inherited = {pair[0].value: pair for pair in self._resolve_pairs(parent, key)} | inherited
            elif name.value in explicit:
                raise self._build_error(name, _join_key(key, name), "set twice")
            else:
                explicit[name.value] = name, item
        return list((inherited | explicit).values())

    def _select_union_member(self, node: Node, union: inspect.UnionType, key: str) -> inspect.Type:
        members = [member for member in union.types if not isinstance(member, inspect.NoneType)]
        tagged = {str(member.tag): member for member in members if isinstance(member, inspect.StructType)}
        if len(members) == 1:
            return members[0]
        if len(tagged) < 2:
            return inspect.AnyType()
        field = next(iter(tagged.values())).tag_field
        for name, item in self._resolve_pairs(node, key):
            if name.value == field and isinstance(item, ScalarNode):
                return tagged[self._match_choice(item.value, tagged, item, _join_key(key, name))]
        raise self._build_error(node, key, f"needs a `{field}`, one of: {', '.join(tagged)}")

    def _match_choice(self, text: str, choices: Collection[str], node: Node, key: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        suggestion = "".join(f" Did you mean `{choice}`?" for choice in get_close_matches(text[:100], choices, 1))
        raise self._build_error(node, key, f"`{text[:100]}` is not one of: {', '.join(choices)}.{suggestion}")

    def _resolve_path(self, path: object) -> object:
        if self._base_directory is None or not isinstance(path, str) or not path or "://" in path:
            return path
        return str(self._base_directory / os.path.expanduser(path))  # noqa: PTH111 (Path raises for an unknown user)

    def _format_location(self, node: Node) -> str:
        return (
            f"{self._source}, line {node.start_mark.line + 1}"
            if self._base_directory and node.start_mark
            else self._source
        )

    def _build_error(self, node: Node, key: str, problem: str) -> InputError:
        return InputError(": ".join(filter(None, (self._format_location(node), key, problem))))


def list_keys(type_info: inspect.Type, prefix: str = "") -> dict[str, inspect.Type]:
    """Return the type of every dotted key that takes a value. A section with a `url` accepts that as shorthand."""
    section = _unwrap_metadata(type_info)
    if not isinstance(section, inspect.StructType):
        return {prefix: type_info}
    keys = {prefix: type_info} if any(field.name == "url" for field in section.fields) else {}
    for field in section.fields:
        keys |= list_keys(field.type, f"{prefix}.{field.encode_name}".lstrip("."))
    return keys


def _suggest_key(name: str, section: inspect.StructType) -> str:
    """Suggest a similar key in `section`, or in a nested section in case the indentation is wrong."""
    own_keys = [field.encode_name for field in section.fields]
    candidates = {key.rpartition(".")[2]: key for key in list_keys(section)} | {key: key for key in own_keys}
    if matches := get_close_matches(name[:100].lower().rpartition(".")[2], candidates, 1):
        *parents, last = candidates[matches[0]].split(".")
        return f"Did you mean `{last}`" + "".join(f" under `{parent}`" for parent in reversed(parents)) + "?"
    return f"The keys here are: {', '.join(sorted(own_keys))}."


def _unwrap_metadata(type_info: inspect.Type) -> inspect.Type:
    return type_info.type if isinstance(type_info, inspect.Metadata) else type_info


def _join_key(key: str, name: Node) -> str:
    return f"{key}.{name.value[:100]}".removeprefix(".")
