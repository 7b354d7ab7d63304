"""An exported model file: writing it, running it in its own runtime, and scoring it on images."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lutnas._util.units import accuracy_interval
from lutnas.errors import InputError
from lutnas.images.catalogue import Pixels
from lutnas.images.collection import Images
from lutnas.options import Options
from lutnas.profiler.bench import Setup, Subject, open_bench
from lutnas.profiler.engine import ModelFile, Tools
from lutnas.progress import OnProgress, Progress
from lutnas.results import ModelInput, ReviewedPhoto
from lutnas.runtimes import get_runtime
from lutnas.runtimes.description import Feed
from lutnas.runtimes.model import Array, with_integer_ends
from lutnas.runtimes.model_format import ModelFormat
from lutnas.tables.attach import new_setup
from lutnas.tables.query import TableQuery
from lutnas.winner.network import Network


def is_known(logits: Array) -> NDArray[np.bool_]:
    """Return which rows are familiar, for the logits of a winner that tells strangers."""
    return np.asarray(logits.mean(-1) > 0)


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


@dataclass(frozen=True)
class Scorecard:
    logits: Array
    labels: NDArray[np.int64]
    groups: int  # how many independent images the test is worth

    @cached_property
    def guesses(self) -> NDArray[np.int64]:
        return np.asarray(self.logits.argmax(1))

    @property
    def accuracy(self) -> float:
        return 100 * int((self.guesses == self.labels).sum()) / len(self.labels)

    @property
    def known(self) -> float:
        """The percentage of the images that count as known, if the model tells strangers."""
        return 100 * float(is_known(self.logits).mean())

    @property
    def interval(self) -> tuple[float, float]:
        return accuracy_interval(self.accuracy, self.groups)

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """The counts, with a row for each true class and a column for each guess."""
        counts = np.zeros((self.logits.shape[1],) * 2, np.int64)
        np.add.at(counts, (self.labels, self.guesses), 1)
        return counts

    def surest_mistakes(self, most: int | None = None) -> list[tuple[int, float]]:
        """Return the row and the guess's probability for each mistake, the surest first."""
        sureness = softmax(self.logits).max(1)
        wrong = np.flatnonzero(self.guesses != self.labels)
        surest = wrong[np.argsort(-sureness[wrong])][:most]
        return [(int(row), float(sureness[row])) for row in surest]

    def mistakes(self, names: Sequence[str], classes: Sequence[str]) -> list[ReviewedPhoto]:
        """Return every mistake, the surest first. `names` has a file for each row."""
        return [
            ReviewedPhoto(
                file=names[row],
                label=classes[self.labels[row]],
                guess=classes[self.guesses[row]],
                probability=round(probability, 6),
            )
            for row, probability in self.surest_mistakes()
        ]

    def fields(self, classes: Sequence[str]) -> dict[str, Any]:
        """Return the fields of an `Evaluation` that give the accuracy."""
        rights = self.confusion.diagonal().tolist()
        totals = self.confusion.sum(1).tolist()
        counts = zip(rights, totals, strict=True)
        shares = [100 * right / total if total else None for right, total in counts]
        low, high = self.interval
        return {
            "accuracy": self.accuracy,
            "low": low,
            "high": high,
            "images": len(self.labels),
            "groups": self.groups,
            "per_class": dict(zip(classes, shares, strict=True)),
            "confusion": self.confusion.tolist(),
        }


@dataclass(frozen=True)
class Exported:
    name: str
    content: bytes  # empty if the file is not wanted
    input: ModelInput
    scorecard: Scorecard | None = None
    float_blocks: frozenset[str] = frozenset()
    fp32_accuracy: float | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, network: Network, format: ModelFormat, number: int = 1, is_wanted: bool = True
    ) -> "Exported":
        """Export a network with the same writer as the table's models and the finalists."""
        runtime = get_runtime(format.runtime)
        if network.model.graph.is_transformer:
            format.require_transformers()
        model = format.applied_to(network.whole_model)
        input = network.input(format)
        if format.has_integer_ends:
            model = with_integer_ends(model)
            assert model.calibration
            scale, zero = model.calibration.grids[model.graph.output.name]
            input = replace(input, logit_scale=scale, logit_zero=zero + 128)
        stem = f"model-{number}" if number > 1 else "model"
        name = f"{stem}{runtime.suffix}"
        content = runtime.write(model) if is_wanted else b""
        return cls(name, content, input, float_blocks=model.graph.float_blocks)

    @property
    def megabytes(self) -> float | None:
        return len(self.content) / 1e6 or None

    def fields(self, is_kept: bool = True) -> dict[str, Any]:
        """Return the fields of a `SearchResult` or a `DeviceResult` that describe this file."""
        card = self.scorecard
        low, high = card.interval if card else (None, None)
        return {
            "model": self.name if is_kept else None,
            "input": self.input,
            "file_mb": self.megabytes,
            "accuracy": card.accuracy if card else None,
            "accuracy_low": low,
            "accuracy_high": high,
            "fp32_accuracy": self.fp32_accuracy,
            "float_blocks": sorted(self.float_blocks),
        }

    def tested(self, images: Images, setup: Setup, on_progress: OnProgress) -> "Exported":
        with self.on_disk() as file:
            return replace(self, scorecard=score_file(file, self.input, setup, images, on_progress))

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Yield the path of a temporary copy of the file."""
        # Windows may release the file too late for the cleanup.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = Path(folder, self.name)
            file.write_bytes(self.content)
            yield file


def setup_here(runtime: str, batch: int, tools: Tools) -> Setup:
    """Return a setup on this computer. It needs no precision, since a file holds its own."""
    get_runtime(runtime).require_runnable()
    query = TableQuery.of("cpu", Options(runtime=runtime, batch=batch))
    return new_setup(replace(query, tools=tools))


def setup_to_run(format: ModelFormat, own: Setup | None, tools: Tools) -> Setup | None:
    """Return the setup to run a file on images with, or None if there is none.

    This computer is preferred if it has the runtime, since a remote device takes images one by one.
    Its CPU stands for LiteRT's GPU, which is checked against it apart.
    """
    if own and not (own.device.is_remote or own.engine.backend.is_gpu_delegate):
        return own
    with suppress(InputError):
        return setup_here(format.runtime, format.batch, Tools() if own else tools)
    return own if own and not own.engine.launches_each_visit else None


@contextmanager
def running(
    file: Path, input: ModelInput, setup: Setup, on_progress: OnProgress
) -> Iterator[Callable[[Pixels], Array]]:
    """Yield a function that returns the file's logits for up to a batch of images."""
    axes = get_runtime(setup.conditions.runtime).axes
    shape = (input.shape[0], 3, input.resolution, input.resolution)
    mean = np.array(input.mean, np.float32)
    std = np.array(input.std, np.float32)
    feeds = (Feed("input", tuple(input.shape), "uint8"),) if input.dtype == "uint8" else None
    with open_bench(setup, on_progress) as bench:

        def logits(pixels: Pixels) -> Array:
            values = pixels if feeds else (pixels.astype(np.float32) / 255 - mean) / std
            batch = np.resize(values.transpose(0, 3, 1, 2), shape).transpose(axes)
            output = np.frombuffer(bench.compute(file.name, batch.tobytes()), input.dtype)
            rows = output.reshape(shape[0], -1)[: len(pixels)].astype(np.float32)
            return (rows - (input.logit_zero or 0)) * (input.logit_scale or 1)

        bench.load(Subject(file.name, "file", ModelFile("file", shape, file, feeds)))
        yield logits


def score_file(
    file: Path, input: ModelInput, setup: Setup, images: Images, on_progress: OnProgress
) -> Scorecard:
    logits = file_logits(file, input, setup, images, on_progress)
    return Scorecard(logits, images.labels, images.group_count)


def file_logits(
    file: Path, input: ModelInput, setup: Setup, images: Images, on_progress: OnProgress
) -> Array:
    parts = []
    with running(file, input, setup, on_progress) as logits:
        batches = images.batches(input.shape[0])
        for number, batch in enumerate(batches):
            on_progress(Progress("Testing the exported file", number / len(batches)))
            pixels = batch.pixels()
            if pixels.shape[1] != input.resolution:
                from lutnas.images.views import resized

                pixels = resized(pixels, input.resolution)
            parts.append(logits(pixels))
    return np.concatenate(parts)
