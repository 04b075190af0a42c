"""Converts MessagePack values from an old schema to the current types, without the old classes.

An old value is read bottom-up. Each struct becomes a `Fields` dictionary, whether it was stored by name or by position;
its fields are renamed, and then its converter is applied. `build_value` matches the result to the current types by
name, so neither a new field order nor a new field with a default needs a converter.
"""

import ast
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgpack
from msgspec import inspect

from driftprint.storage.codec import CorruptRecordError
from driftprint.translator.batch import InternedMetadata, SpanMetadata, intern_metadata

TAG = "type"
"""The key under which `Fields` holds a struct's tag."""


class Fields(dict[str, Any]):
    """The fields of a struct, by name. Trailing fields that were omitted as defaults are absent."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))  # Frozen structs are stored as dictionary keys too.


Renames = Mapping[str, Mapping[str, str | None]]
"""For each old struct name, the new name of each changed field, or `None` to drop the field."""
Converters = Mapping[str, Callable[[Fields], Any]]
"""For each old struct name, a function from its renamed and converted fields to its new value."""


class LegacyReader:
    def __init__(self, schema: Mapping[str, Any], renames: Renames, converters: Converters) -> None:
        self._schema = schema
        self._renames = renames
        self._converters = converters

    def decode(self, data: bytes, old_type: str) -> Any:
        """Return the converted value of `data`. `old_type` is a type expression as in the schema file."""
        # Without a type, msgspec cannot decode a dictionary key that contains nested arrays.
        return self._read(msgpack.unpackb(data, use_list=False, strict_map_key=False), _parse_type(old_type), [])

    def _read(self, value: Any, old_type: ast.expr, templates: list[Any]) -> Any:
        match old_type:
            case ast.BinOp(left, _, right):
                if value is None:
                    return None
                return self._read(value, right if self._is_instance(value, right) else left, templates)
            case ast.Subscript(ast.Name("list"), item_type):
                return tuple(self._read(item, item_type, templates) for item in value)
            case ast.Subscript(ast.Name("tuple"), ast.Tuple(item_types)):
                return tuple(self._read(*pair, templates) for pair in zip(value, item_types, strict=True))
            case ast.Subscript(ast.Name("dict"), ast.Tuple([key_type, item_type])):
                return {
                    self._read(key, key_type, templates): self._read(item, item_type, templates)
                    for key, item in value.items()
                }
            case ast.Subscript(ast.Name("Envelope"), body_type):
                _, table, body = value
                return self._read(body, body_type, [self._read_struct(each, "Facts", []) for each in table])
            case ast.Name("TemplateIndex"):
                return templates[value]
            case ast.Name(name) if name in self._schema:
                return self._read_struct(value, name, templates)
        return value

    def _is_instance(self, value: Any, member: ast.expr) -> bool:
        """Return whether `value` belongs to this member of a union."""
        match member:
            case ast.Name(name) if name in self._schema:
                tag = self._schema[name].get("tag")
                return tag is None or tag == (value[TAG] if isinstance(value, dict) else value[0])
            case ast.Subscript():
                return isinstance(value, list | tuple | dict)
        return False

    def _read_struct(self, value: Any, name: str, templates: list[Any]) -> Any:
        struct, renames = self._schema[name], self._renames.get(name, {})
        field_types = ({TAG: "str"} if "tag" in struct else {}) | (struct.get("array") or struct["map"])
        if "array" in struct:
            value = dict(zip(list(field_types)[: len(value)], value, strict=True))
        fields = Fields()
        for old_name, item in value.items():
            if new_name := renames.get(old_name, old_name):
                fields[new_name] = self._read(item, _parse_type(field_types[old_name]), templates)
        return self._converters[name](fields) if name in self._converters else fields


def build_value(value: Any, current_type: Any) -> Any:
    """Return a converted value as an instance of `current_type`. Raise `CorruptRecordError` for an unknown field."""
    return _build(value, _get_type_info(current_type))


def _build(value: Any, info: inspect.Type) -> Any:
    if value is None:
        return None
    match info:
        case inspect.Metadata():
            return _build(value, info.type)
        case inspect.UnionType():
            return _build(value, _select_member(value, info))
        case inspect.StructType() | inspect.NamedTupleType():
            return _build_struct(value, info)
        case inspect.TupleType():
            return tuple(map(_build, value, info.item_types, strict=True))
        case inspect.DictType():
            return {_build(key, info.key_type): _build(item, info.value_type) for key, item in value.items()}
        case inspect.CollectionType():
            return _COLLECTIONS[type(info)](_build(item, info.item_type) for item in value)
        case inspect.EnumType():
            return info.cls(value)
        case inspect.CustomType() if info.cls is InternedMetadata:
            return intern_metadata(build_value(value, SpanMetadata))
    return value


_COLLECTIONS: dict[type[inspect.Type], Callable[[Any], object]] = {
    inspect.ListType: list,
    inspect.VarTupleType: tuple,
    inspect.SetType: set,
    inspect.FrozenSetType: frozenset,
}


def _build_struct(value: Any, info: inspect.StructType | inspect.NamedTupleType) -> Any:
    types = {field.name: field.type for field in info.fields}
    fields = dict(value) if isinstance(value, dict) else dict(zip(types, value, strict=True))
    if isinstance(info, inspect.StructType) and info.tag_field:
        del fields[TAG]
    if unknown := fields.keys() - types.keys():
        raise CorruptRecordError(f"{info.cls.__name__} has no field {', '.join(sorted(unknown))}")
    return info.cls(**{name: _build(item, types[name]) for name, item in fields.items()})


def _select_member(value: Any, union: inspect.UnionType) -> inspect.Type:
    members = [member for member in union.types if not isinstance(member, inspect.NoneType)]
    if len(members) == 1:
        return members[0]
    for member in members:
        if isinstance(value, dict) and isinstance(member, inspect.StructType) and member.tag == value.get(TAG):
            return member
        if isinstance(value, list | tuple) and isinstance(member, inspect.CollectionType | inspect.TupleType):
            return member
    return inspect.AnyType()


@cache
def _parse_type(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


_get_type_info = cache(inspect.type_info)
