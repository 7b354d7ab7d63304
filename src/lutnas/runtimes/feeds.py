"""From a file's inputs and the user's options to the shapes and the values that are timed."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lutnas.errors import InputError
from lutnas.runtimes.description import DTYPES, Declared, Feed, check_size

ShapeOption = str | Iterable[str] | Mapping[str, Sequence[int]] | None

_SHAPE = re.compile(
    r"(?:(?P<name>.+)=)?\s*[\[(]?\s*(?P<sides>[0-9]{1,10}(?:\s*[x,*\u00d7]\s*[0-9]{1,10}){0,7})"
    r"\s*[\])]?\s*(?::(?P<dtype>\w+))?",
    re.IGNORECASE,
)
_USUAL_SIDE = 224
_PLAIN_TYPES = {"float64": "float32"}  # Python's own numbers are wider than a model's
Source = str | os.PathLike[str]
InputOption = Source | Iterable[Source] | Mapping[str, Source | ArrayLike] | None
Values = Mapping[str, NDArray[Any]]  # by the input's name, or "" for the only input


@dataclass(frozen=True)
class Shapes:
    """The shapes and values that the user gave. A missing name or type is the empty string."""

    given: tuple[Feed, ...] = ()
    resolution: int | None = None
    batch: int | None = None
    values: Values = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        shape: ShapeOption,
        resolution: int | None,
        batch: int | None,
        values: InputOption = None,
    ) -> "Shapes":
        if isinstance(shape, Mapping):
            shape = [f"{name}={'x'.join(map(str, sides))}" for name, sides in shape.items()]
        texts = [shape] if isinstance(shape, str) else shape or ()
        given = tuple(map(_parsed, texts))
        names = [each.name for each in given if each.name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--shape gives {twice[0]!r} twice. Keep one.")
        return cls(given, resolution, batch, _read_values(values))

    def check_used(self, inputs: Sequence[Declared]) -> None:
        """Refuse names that match no input. Pass every file's inputs, as one match is enough."""
        names = dict.fromkeys(each.name for each in inputs)
        options = {"--shape": [each.name for each in self.given], "--input": [*self.values]}
        for option, given in options.items():
            if given and not inputs:
                raise InputError(f"{option} is for the inputs of model files. Leave it out.")
            if unknown := [name for name in given if name and name not in names]:
                listing = ", ".join(map(repr, names))
                raise InputError(f"There is no input {unknown[0]!r}. Give {option} for {listing}.")

    def feeds(self, inputs: Sequence[Declared], usual_batch: int = 1) -> tuple[Feed, ...]:
        """Return each input with its whole shape, and with any values that were given for it."""
        values = self._named_values(inputs)
        shapes = replace(self, given=(*self.given, *self._shapes_of(values, inputs)))
        return tuple(
            feed._replace(values=_as_bytes(feed.name, values[feed.name], feed.shape, feed.dtype))
            if feed.name in values
            else feed
            for feed in shapes._shaped(inputs, usual_batch)
        )

    def _named_values(self, inputs: Sequence[Declared]) -> Values:
        if "" not in self.values:
            return self.values
        if len(inputs) != 1 or inputs[0].name in self.values:
            listing = ", ".join(map(str, inputs))
            raise InputError(f"its inputs are {listing}. Name each once: --input NAME=VALUES.")
        return {inputs[0].name: self.values[""]}

    def _shapes_of(self, values: Values, inputs: Sequence[Declared]) -> list[Feed]:
        """Return the shapes that these values give their inputs. A lone number fills any shape."""
        named = {each.name: each.shape for each in self.given}
        shapes = []
        for each in (each for each in inputs if each.name in values):
            array = values[each.name]
            given = named.get(each.name, named.get("") if len(inputs) == 1 else None)
            if given is not None:
                if array.size > 1 and array.shape != given:
                    raise InputError(f"--input gives {each.name!r} a shape. Leave out --shape.")
            elif each.shape is None and (array.ndim or len(inputs) > 1):
                # TorchScript records no type either, so the values give it.
                dtype = _PLAIN_TYPES.get(array.dtype.name, array.dtype.name)
                shapes.append(Feed(each.name, array.shape, dtype))
            elif array.size > 1 or (array.ndim and each.open_axes):
                shapes.append(Feed(each.name, array.shape, ""))
        return shapes

    def _shaped(self, inputs: Sequence[Declared], usual_batch: int) -> tuple[Feed, ...]:
        """Return each input with its open dimensions filled in from the options."""
        chosen = self._assigned(inputs)
        known: dict[str, int] = {}  # dimensions that share a name are equal
        for each in inputs:
            if each.name in chosen:
                _check_fit(each, chosen[each.name])
                sides = chosen[each.name].shape
                known |= {str((each.shape or ())[axis]): sides[axis] for axis in each.open_axes}
        known.pop("", None)
        rest = [each for each in inputs if each.name not in chosen]
        image_shapes = {each.shape and each.shape[1:] for each in rest if _image_axes(each)}
        side = self.resolution if len(image_shapes) == 1 else None
        feeds = []
        for each in inputs:
            is_guessed = False
            if given := chosen.get(each.name):
                shape, dtype = given.shape, given.dtype or each.dtype
            elif each.shape is None and len(inputs) == 1:  # TorchScript records none
                resolution = self.resolution or _USUAL_SIDE
                shape = (self.batch or usual_batch, 3, resolution, resolution)
                dtype = each.dtype
                is_guessed = self.resolution is None
            else:
                shape = _filled(each, known, self.batch or usual_batch, side)
                dtype = each.dtype
            if dtype not in DTYPES:
                raise InputError(f"its input {each} takes {dtype}. Export it for plain numbers.")
            check_size(f"its input {each.name!r}", shape)
            feeds.append(Feed(each.name, shape, dtype, bool(each.open_axes), is_guessed=is_guessed))
        if self.batch and feeds and all(feed.shape[:1] != (self.batch,) for feed in feeds):
            fix = "Leave it out"
            if not chosen:
                fix += ", or export the model with an open batch"
            timed = Declared(feeds[0].name, feeds[0].shape, "")
            raise InputError(f"its input is {timed}, and --batch is {self.batch}. {fix}.")
        return tuple(feeds)

    def _assigned(self, inputs: Sequence[Declared]) -> dict[str, Feed]:
        """Return the given shapes by input name. Unnamed shapes go to the inputs in order."""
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
        dtype = match["dtype"] or ""
        if all(sides) and dtype in ("", *DTYPES):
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
            f"its input {declared} cannot be {'x'.join(map(str, given.shape))}. Correct --shape "
            "or --input, or export the model at that size."
        )
    if given.dtype not in ("", declared.dtype):
        raise InputError(f"its input {declared} takes {declared.dtype}. Correct --shape.")


def _image_axes(declared: Declared) -> list[int]:
    """Return the axes of height and width, if both are open and the channels are fixed."""
    axes = [axis for axis in declared.open_axes if axis]
    return axes if len(declared.shape or ()) == 4 and axes in ([1, 2], [2, 3]) else []


def _filled(
    declared: Declared, known: dict[str, int], batch: int, side: int | None
) -> tuple[int, ...]:
    """Return the shape with its open dimensions filled in, or ask the user for it."""
    defaults = {0: batch} | dict.fromkeys(_image_axes(declared), side or 0)
    shape = tuple(
        own if isinstance(own, int) else known.get(own) or defaults.get(axis, 0)
        for axis, own in enumerate(declared.shape or ())
    )
    if declared.shape is None or not all(shape[axis] for axis in declared.open_axes):
        example = "x".join(str(each or 256) for each in shape or (1, 3, 0, 0))
        resolution = ", or --resolution" if _image_axes(declared) and not side else ""
        raise InputError(
            f"its input {declared} has an open shape. Give one, such as "
            f"--shape {declared.name}={example}{resolution}."
        )
    return shape


def _read_values(option: InputOption) -> Values:
    """Read `NAME=16000`, `NAME=1,2,3`, `NAME=FILE.npy`, `FILE.npz`, or a mapping by name."""
    pairs: list[tuple[str, Any]]
    if isinstance(option, Mapping):
        pairs = [*option.items()]
    elif isinstance(option, str | os.PathLike):
        pairs = [_split(os.fspath(option))]
    else:
        pairs = [_split(os.fspath(each)) for each in option or ()]
    values: dict[str, NDArray[Any]] = {}
    for given_name, source in pairs:
        for name, array in _arrays(given_name, source).items():
            if name in values:
                raise InputError(f"--input gives {name or 'the input'!r} twice. Keep one.")
            if array.dtype.kind not in "biuf" or not array.size:
                raise InputError(f"--input gives {name or 'the input'!r} no numbers. Correct it.")
            values[name] = array
    return values


def _as_bytes(name: str, array: NDArray[Any], shape: tuple[int, ...], dtype: str) -> bytes:
    """Return the values as an input of this shape and type holds them. One number fills it."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(
            f"its input {name!r} takes {dtype}, which cannot hold those values. Correct --input."
        )
    if converted.size == 1:
        return np.full(shape, converted.item(), dtype).tobytes()
    return converted.tobytes()


def _split(text: str) -> tuple[str, str]:
    """Split `NAME=SOURCE`. Text with no `=`, or the path of a file, gets an empty name."""
    name, is_named, source = text.partition("=")
    return (name.strip(), source) if is_named and not os.path.isfile(text) else ("", text)


def _arrays(name: str, source: Any) -> Values:
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if text and text.lower().endswith((".npy", ".npz")):
        return _loaded(name, os.path.expanduser(text))
    try:
        if text is not None:
            source = json.loads(f"[{text.lower()}]")
            source = source[0] if len(source) == 1 else source
        return {name: np.asarray(source)}
    except (ValueError, RecursionError):
        raise InputError(
            f"--input cannot read {text or name!r}. Give numbers, as in rate=16000 or size=480,640."
            " For a photo or a sound, prepare it as your app does, save that with numpy.save, and "
            "give NAME=FILE.npy."
        ) from None


def _loaded(name: str, path: str) -> Values:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            arrays = {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, MemoryError, BadZipFile, zlib.error):
        raise InputError(
            f"{path} holds no whole array of numbers. Save it again with numpy.save."
        ) from None
    if name and name not in arrays:
        raise InputError(f"{path} has no array {name!r}. Give it without a name, or a .npy file.")
    return {name: np.asarray(arrays[name])} if name else arrays
