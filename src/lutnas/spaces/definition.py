"""Spaces as data: the TOML form, read strictly, and the built-in files."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from lutnas.errors import InputError, about
from lutnas.files import read_toml
from lutnas.spaces.chain import ChainSpace, ChainStage, middle_width
from lutnas.spaces.space import Head, Layer, Space, Stage

FORMAT_VERSION = 1
MAX_STAGES = 16
MAX_BLOCKS = 5000
MAX_CHAIN_BLOCKS = 50_000
_BUILTIN = Path(__file__).parent / "builtin"

# A test of a value, and the words that say what passes it.
Rule = tuple[Callable[[Any], bool], str]


def _whole(allowed: Collection[int], words: str) -> Rule:
    return (lambda value: type(value) is int and value in allowed, words)


def _list_of(rule: Rule) -> Rule:
    test, words = rule
    return (lambda v: isinstance(v, list) and bool(v) and all(map(test, v)), f"a list of {words}")


_FACTORS = _list_of(
    (
        lambda v: type(v) in (int, float) and 0.05 <= v <= 16 and round(v, 4) == v,
        "numbers from 0.05 to 16, with at most four decimals",
    )
)
_TABLE: Rule = (lambda value: isinstance(value, dict), "a table")
_CHANNELS = _whole(range(1, 8193), "a whole number from 1 to 8192")
_RULES: dict[str, Rule] = {
    "version": _whole([FORMAT_VERSION], f"{FORMAT_VERSION}; a later one needs a newer lutnas"),
    "name": (
        lambda v: isinstance(v, str) and bool(re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", v, re.A)),
        "up to 40 letters, digits, dots, dashes and underscores",
    ),
    "kind": (lambda value: value == "chain", '"chain", or left out'),
    "blocks": _whole(range(1, 17), "a whole number from 1 to 16"),
    "widths": _FACTORS,
    "expansions": _FACTORS,
    "depths": _list_of(_whole(range(1, 17), "whole numbers from 1 to 16")),
    "kernels": _list_of(_whole(range(1, 16, 2), "odd numbers from 1 to 15")),
    "channels": _CHANNELS,
    "features": _CHANNELS,
    "stride": _whole([1, 2], "1 or 2"),
    "small_stride": _whole([1, 2], "1 or 2"),
    "se": (lambda value: isinstance(value, bool), "true or false"),
    "activation": (lambda value: value in ("relu", "hswish"), '"relu" or "hswish"'),
    "stem": _TABLE,
    "first": _TABLE,
    "head": _TABLE,
    "stages": _list_of((_TABLE[0], "tables, each under [[stages]]")),
}
_STEM_KEYS = ("channels", "activation", "stride", "small_stride")
_CHOICE_KEYS = ("depths", "kernels", "expansions")


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def load_space(name_or_path: str | os.PathLike[str], also_known: Collection[str] = ()) -> Space:
    """A built-in space by name, or the user's own from a TOML file."""
    if name_or_path in builtin_names():
        return _builtin(name_or_path)
    path = Path(name_or_path)
    if path.suffix.lower() != ".toml" and not os.path.isfile(path):
        known = ", ".join(dict.fromkeys([*builtin_names(), *also_known]))
        raise InputError(f"Unknown space {str(name_or_path)!r}. Use {known}, or a TOML file.")
    space = _read(path)
    if space.name in builtin_names() and space != _builtin(space.name):
        raise InputError(f"{path}: {space.name} is a built-in space. Give yours another name.")
    return space


@cache
def _builtin(name: str) -> Space:
    return _read(_BUILTIN / f"{name}.toml")


def _read(path: Path) -> Space:
    fields = read_toml(path)
    with about(path):
        return space_from_dict({"name": path.stem, **fields})


def space_from_dict(data: dict[str, Any]) -> Space:
    required = ("name", "stem", "stages", "head")
    if "kind" in data:
        _check(data, "the top level", required, ("version", "kind"))
        return _chain_space(data)
    _check(data, "the top level", required, ("version", "widths", "first", *_CHOICE_KEYS))
    _check(data["stem"], "[stem]", ["channels"], _STEM_KEYS)
    _check(data["head"], "[head]", ["channels", "features"], ["activation"])
    if "first" in data:
        _check(data["first"], "[first]", ["channels"], (*_STEM_KEYS, "se"))
    shared = {key: data[key] for key in _CHOICE_KEYS if key in data}
    space = Space(
        name=data["name"],
        widths=_factors(data.get("widths", [1])),
        stem=Layer(**_layer_fields(data["stem"])),
        first=Layer(**_layer_fields(data["first"])) if "first" in data else None,
        stages=tuple(_stage(shared | stage, n) for n, stage in enumerate(data["stages"], start=1)),
        head=Head(**{"activation": "relu", **data["head"]}),
    )
    blocks = 2 * len(space.widths) * sum(len(s.kernels) * len(s.expansions) for s in space.stages)
    _check_size(len(space.stages), blocks, MAX_BLOCKS)
    return space


def space_to_dict(space: Space) -> dict[str, Any]:
    """The definition that a table carries, so that it opens without the user's file."""
    data = {"version": FORMAT_VERSION, **asdict(space)}
    del data["stem"]["se"]
    if isinstance(space, ChainSpace):
        keys = ("stride", "small_stride", "expansions", "widths")
        stages = [
            {"blocks": s["depths"][0], **{key: s[key] for key in keys}} for s in data["stages"]
        ]
        del data["widths"], data["head"]["features"]
        data |= {"kind": "chain", "stages": stages}
    return {key: value for key, value in data.items() if value is not None}


def _chain_space(data: dict[str, Any]) -> ChainSpace:
    _check(data["stem"], "[stem]", ["channels"], _STEM_KEYS)
    _check(data["head"], "[head]", ["channels"], ["activation"])
    stages, blocks, before = [], 0, (data["stem"]["channels"],)
    for number, stage in enumerate(data["stages"], start=1):
        required, rules = ("blocks", "expansions", "widths"), {"widths": _list_of(_CHANNELS)}
        _check(stage, f"stage {number}", required, ("stride", "small_stride"), rules)
        widths, expansions = tuple(sorted(set(stage["widths"]))), _factors(stage["expansions"])
        if 1 in expansions and len(expansions) > 1:  # such a block has no expanding convolution
            raise InputError(f"stage {number} mixes an expansion of 1 with others. Keep either.")
        for inputs in [before, widths][: stage["blocks"]]:
            mids = [middle_width(width, each) for width in inputs for each in expansions]
            if max(mids) > mids[-1]:  # the widest block lends its weights to the others
                raise InputError(
                    f"in stage {number}, rounding makes a narrow block the widest. "
                    "Add a larger expansion."
                )
        fields = _layer_fields(stage | {"channels": widths[-1]})
        stages.append(
            ChainStage(
                **fields,
                depths=(stage["blocks"],),
                kernels=(3, 5),
                expansions=expansions,
                widths=widths,
            )
        )
        blocks, before = blocks + 8 * len(expansions) * (len(before) + 1) * len(widths), widths
    _check_size(len(stages), blocks, MAX_CHAIN_BLOCKS)
    head = Head(**{"activation": "relu", "features": 0, **data["head"]})
    return ChainSpace(
        data["name"], (1.0,), Layer(**_layer_fields(data["stem"])), None, tuple(stages), head
    )


def _check_size(stages: int, blocks: int, most_blocks: int) -> None:
    if stages > MAX_STAGES or blocks > most_blocks:
        raise InputError(
            f"{stages} stages and {blocks} blocks are too many to profile. "
            f"Keep to {MAX_STAGES} stages and {most_blocks} blocks."
        )


def _stage(data: dict[str, Any], number: int) -> Stage:
    _check(data, f"stage {number}", ("channels", *_CHOICE_KEYS), (*_STEM_KEYS, "se"))
    return Stage(
        **_layer_fields(data),
        depths=tuple(sorted(set(data["depths"]))),
        kernels=tuple(sorted(set(data["kernels"]))),
        expansions=_factors(data["expansions"]),
    )


def _layer_fields(data: dict[str, Any]) -> dict[str, Any]:
    stride = data.get("stride", 1)
    return {
        "channels": data["channels"],
        "activation": data.get("activation", "relu"),
        "stride": stride,
        "small_stride": data.get("small_stride", stride),
        "se": data.get("se", False),
    }


def _factors(values: list[float]) -> tuple[float, ...]:
    return tuple(sorted({float(value) for value in values}))


def _check(
    data: dict[str, Any],
    place: str,
    required: Collection[str],
    optional: Collection[str],
    rules: dict[str, Rule] | None = None,
) -> None:
    known = list(dict.fromkeys([*required, *optional]))
    for key, value in data.items():
        if key not in known:
            raise InputError(f"{place} has an unknown key {key!r}. Known: {', '.join(known)}.")
        test, words = (_RULES | (rules or {}))[key]
        if not test(value):
            raise InputError(f"in {place}, {key} is {value!r}; it must be {words}.")
    if missing := [key for key in required if key not in data]:
        raise InputError(f"{place} lacks {', '.join(missing)}. Add it.")
