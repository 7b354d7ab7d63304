"""Checking the TOML that users write against a schema, with complaints in their own terms."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar, get_args

import msgspec

from lutnas.errors import InputError


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    """A table of a file. A field's `Meta.description` says what it must be."""


T = TypeVar("T", bound=Strict)


def validated(fields: Mapping[str, Any], schema: type[T], beside: Collection[str] = ()) -> T:
    """The keys in `beside` are allowed too, and left to the caller."""
    own = {key: value for key, value in fields.items() if key not in beside}
    try:
        return msgspec.convert(own, schema)
    except msgspec.ValidationError as error:
        path = str(error).partition(" - at `$")[2]
        raise InputError(_complaint(own, schema, path, beside)) from None


def _complaint(table: Any, schema: type[Strict], path: str, beside: Collection[str]) -> str:
    place = None
    for key, index in re.findall(r"\.(\w+)(?:\[(\d+)\])?", path):
        parts = [*_parts(next(f.type for f in msgspec.structs.fields(schema) if f.name == key))]
        inner = [p for p in parts if isinstance(p, msgspec.StructMeta) and issubclass(p, Strict)]
        value = table[key][int(index)] if index else table[key]
        if not (inner and isinstance(value, dict)):
            words = [p.description for p in parts if isinstance(p, msgspec.Meta) and p.description]
            wanted = words[0] if words else "true or false" if bool in parts else "a table"
            return f"{_within(place)}{key} is {table[key]!r}; it must be {wanted}."
        table, schema, beside = value, inner[0], ()
        place = f"{key.removesuffix('s')} {int(index) + 1}" if index else f"[{key}]"
    known = [*schema.__struct_fields__, *beside]
    if unknown := [key for key in table if key not in known]:
        return f"{_within(place)}unknown key {unknown[0]!r}. Known: {', '.join(known)}."
    missing = [f.name for f in msgspec.structs.fields(schema) if f.required and f.name not in table]
    return f"{place or 'it'} lacks {', '.join(missing)}. Add it."


def _within(place: str | None) -> str:
    return f"in {place}, " if place else ""


def _parts(annotation: Any) -> Iterator[Any]:
    """The outermost description comes first."""
    yield annotation
    yield from getattr(annotation, "__metadata__", ())
    for argument in get_args(annotation):
        yield from _parts(argument)
