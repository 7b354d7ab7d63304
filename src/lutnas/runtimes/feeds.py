"""From a file's inputs and the user's options to the shapes that are timed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lutnas.errors import InputError
from lutnas.runtimes.description import DTYPES, Declared, Feed, check_size

ShapeOption = str | Iterable[str] | Mapping[str, Sequence[int]] | None

_SHAPE = re.compile(
    r"(?:(?P<name>.+)=)?\s*[\[(]?\s*(?P<sides>[0-9]{1,10}(?:\s*[x,*\u00d7]\s*[0-9]{1,10}){0,7})"
    r"\s*[\])]?\s*(?::(?P<dtype>\w+))?",
    re.IGNORECASE,
)
_USUAL_SIDE = 224


@dataclass(frozen=True)
class Shapes:
    """As the user gave them. A shape with no name has "", and one with no type likewise."""

    given: tuple[Feed, ...] = ()
    resolution: int | None = None
    batch: int | None = None

    @classmethod
    def of(cls, shape: ShapeOption, resolution: int | None, batch: int | None) -> "Shapes":
        if isinstance(shape, Mapping):
            shape = [f"{name}={'x'.join(map(str, sides))}" for name, sides in shape.items()]
        given = tuple(map(_parsed, [shape] if isinstance(shape, str) else shape or ()))
        names = [each.name for each in given if each.name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--shape gives {twice[0]!r} twice. Keep one.")
        return cls(given, resolution, batch)

    def check_used(self, inputs: Sequence[Declared]) -> None:
        """Against the inputs of all the files, since a name need be in only one."""
        if self.given and not inputs:
            raise InputError("--shape is for the inputs of model files. Leave it out.")
        names = dict.fromkeys(each.name for each in inputs)
        if unknown := [each.name for each in self.given if each.name and each.name not in names]:
            raise InputError(
                f"There is no input {unknown[0]!r}. Give --shape for {', '.join(map(repr, names))}."
            )

    def feeds(self, inputs: Sequence[Declared], usual_batch: int = 1) -> tuple[Feed, ...]:
        chosen = self._assigned(inputs)
        known: dict[str, int] = {}  # dimensions that share a name are equal
        for each in inputs:
            if each.name in chosen:
                _check_fit(each, chosen[each.name])
                sides = chosen[each.name].shape
                known |= {str((each.shape or ())[axis]): sides[axis] for axis in each.open_axes}
        known.pop("", None)
        rest = [each for each in inputs if each.name not in chosen]
        unlike = {each.shape and each.shape[1:] for each in rest if _image_axes(each)}
        side = self.resolution if len(unlike) == 1 else None
        feeds = []
        for each in inputs:
            if given := chosen.get(each.name):
                shape, dtype = given.shape, given.dtype or each.dtype
            elif each.shape is None and len(inputs) == 1:  # TorchScript records none
                shape = (self.batch or usual_batch, 3, *[self.resolution or _USUAL_SIDE] * 2)
                dtype = each.dtype
            else:
                shape, dtype = _filled(each, known, self.batch or usual_batch, side), each.dtype
            if dtype not in DTYPES:
                raise InputError(f"its input {each} takes {dtype}. Export it for plain numbers.")
            check_size(f"its input {each.name!r}", shape)
            feeds.append(Feed(each.name, shape, dtype, bool(each.open_axes)))
        if self.batch and feeds and all(feed.shape[:1] != (self.batch,) for feed in feeds):
            fix = "Leave it out" + ", or export the model with an open batch" * (not chosen)
            timed = Declared(feeds[0].name, feeds[0].shape, "")
            raise InputError(f"its input is {timed}, and --batch is {self.batch}. {fix}.")
        return tuple(feeds)

    def _assigned(self, inputs: Sequence[Declared]) -> dict[str, Feed]:
        named = {each.name: each for each in self.given if each.name}
        unnamed = [each for each in self.given if not each.name]
        rest = [each for each in inputs if each.name not in named]
        for takers in (rest, [each for each in rest if set(each.open_axes) - {0}]):
            if len(unnamed) in (0, len(takers)):
                named |= {each.name: feed for each, feed in zip(takers, unnamed, strict=False)}
                return {each.name: named[each.name] for each in inputs if each.name in named}
        raise InputError(
            f"its inputs are {', '.join(map(str, inputs))}. Name each: --shape NAME=1x3x256x256."
        )


def _parsed(text: str) -> Feed:
    if match := _SHAPE.fullmatch(str(text).strip()):
        sides = tuple(map(int, re.findall("[0-9]+", match["sides"])))
        if all(sides) and (dtype := match["dtype"] or "") in ("", *DTYPES):
            return Feed((match["name"] or "").strip(), sides, dtype)
    raise InputError(
        f"{text!r} is not a shape. Write 1x3x256x256, or with a name and a type, ids=1x128:int64."
    )


def _check_fit(declared: Declared, given: Feed) -> None:
    if declared.shape is None:
        return
    pairs = zip(declared.shape, given.shape, strict=False)
    fits = all(isinstance(own, str) or own == side for own, side in pairs)
    if not fits or len(declared.shape) != len(given.shape):
        raise InputError(
            f"its input {declared} cannot be {'x'.join(map(str, given.shape))}. Correct --shape, "
            "or export the model at that size."
        )
    if given.dtype not in ("", declared.dtype):
        raise InputError(f"its input {declared} takes {declared.dtype}. Correct --shape.")


def _image_axes(declared: Declared) -> list[int]:
    """Its height and width, where both are open and its channels are not."""
    axes = [axis for axis in declared.open_axes if axis]
    return axes if len(declared.shape or ()) == 4 and axes in ([1, 2], [2, 3]) else []


def _filled(
    declared: Declared, known: dict[str, int], batch: int, side: int | None
) -> tuple[int, ...]:
    defaults = {0: batch} | dict.fromkeys(_image_axes(declared), side or 0)
    shape = tuple(
        own if isinstance(own, int) else known.get(own) or defaults.get(axis, 0)
        for axis, own in enumerate(declared.shape or ())
    )
    if declared.shape is None or not all(shape[axis] for axis in declared.open_axes):
        example = "x".join(str(each or 256) for each in shape or (1, 3, 0, 0))
        resolution = ", or --resolution" * bool(_image_axes(declared) and not side)
        raise InputError(
            f"its input {declared} has an open shape. Give one, such as "
            f"--shape {declared.name}={example}{resolution}."
        )
    return shape
