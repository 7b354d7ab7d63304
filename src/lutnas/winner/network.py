"""A winner apart from any runtime, and weights.safetensors, which holds it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lutnas._util.format_version import pack_arrays, read_arrays, undamaged
from lutnas.errors import InputError
from lutnas.graph import Node
from lutnas.graph.familiarity import familiarity_layers
from lutnas.images.catalogue import FULL_WHITE, PAD_RGB, Fit, Reading
from lutnas.images.collection import Images
from lutnas.nas.pretrained.stock import public_name
from lutnas.results import ModelInput
from lutnas.runtimes.familiarity import appended
from lutnas.runtimes.model import (
    ONE_MEAN,
    ONE_STD,
    UNTRAINED,
    Array,
    Card,
    Model,
    Parameters,
    Weights,
    renormalised,
)
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Space
from lutnas.spaces.definition import read_record

WEIGHTS_FILE = "weights.safetensors"
VERSION = 2
RESIZES: dict[Fit, str] = {"crop": "center-crop", "pad": "pad", "stretch": "stretch"}
_SQUARES = {
    "crop": "an image's central square",
    "pad": "an image padded to a square with grey",
    "stretch": "an image stretched to a square",
}


@dataclass(frozen=True)
class _Facts:
    space: Space
    arch: str
    class_count: int
    card: Card | None
    white_level: int | None
    source: str
    credits: dict[str, str]
    fit: Fit = "crop"
    tells_strangers: bool = False  # from version 2


def card_for(arch: Architecture, classes: list[str], source: str, fit: Fit) -> Card:
    name = f"{arch.donor or arch.space.name}-{arch.resolution}"
    description = f"Made by lutnas: {arch}. Give it {_SQUARES[fit]}. It gives logits."
    return Card(name, source[:8], description, classes, ONE_MEAN, ONE_STD)


@dataclass(frozen=True)
class Network:
    """An architecture with its weights. The model has a card only if it is trained.

    A network that tells strangers has the `familiarity` layers too, which its files append.
    """

    arch: Architecture
    model: Model
    reading: Reading
    source: str  # a digest of the training that made the weights
    credits: dict[str, str]  # the donor and the teacher
    familiarity: Weights = field(default_factory=dict)

    @classmethod
    def untrained(cls, arch: Architecture, class_count: int) -> "Network":
        model = replace(Model.untrained(arch.graph(class_count)), warning=UNTRAINED)
        return cls(arch, model, Reading(), "", {})

    @classmethod
    def trained(
        cls,
        arch: Architecture,
        model: Model,
        classes: list[str],
        reading: Reading,
        source: str,
        credits: dict[str, str],
    ) -> "Network":
        """Return a trained network, with a card for its classes.

        `model` expects the mean and deviation on its card, or else those of training.
        """
        from lutnas.images.views import MEAN, STD

        mean, std = (model.card.mean, model.card.std) if model.card else (MEAN, STD)
        card = card_for(arch, classes, source, reading.fit)
        model = replace(renormalised(model, (mean, std), (ONE_MEAN, ONE_STD)), card=card)
        reading = replace(reading, white_level=reading.white_level or FULL_WHITE)
        return cls(arch, model, reading, source, credits)

    @property
    def whole_model(self) -> Model:
        """The model that its files hold."""
        return appended(self.model, self.familiarity) if self.familiarity else self.model

    def input(self, format: ModelFormat) -> ModelInput:
        """Describe the input of a file in this format, and how to prepare an image for it."""
        plain = format.input(self.arch.resolution)
        fit = self.reading.fit
        card = self.model.card
        if not card:
            return plain
        mean, std = card.mean, card.std
        if format.takes_pixels:  # The file normalises them itself.
            plain = replace(plain, dtype="uint8")
            mean, std = [0.0] * 3, [1 / 255] * 3
        return replace(
            plain,
            orientation="exif",
            white_level=self.reading.white_level,
            background_rgb=[255, 255, 255],
            resize=RESIZES[fit],
            pad_rgb=list(PAD_RGB) if fit == "pad" else None,
            interpolation="bilinear",
            mean=mean,
            std=std,
        )

    def logits(self, images: Images) -> Array:
        """Return the files' logits in fp32, as PyTorch computes them on this computer's CPU."""
        from lutnas.images import views
        from lutnas.runtimes.pytorch.module import evaluate

        model = self.whole_model
        parts = []
        for batch in images.batches(32):
            values = views.to_tensor(views.resized(batch.pixels(), self.arch.resolution))
            parts.append(evaluate(model, views.normalised(values, ONE_MEAN, ONE_STD).numpy()))
        return np.concatenate(parts)

    def serialised(self) -> bytes:
        model = self.model
        card = model.card
        tensors: dict[str, Array] = {}
        for name, (weight, bias) in self.whole_model.weights.items():
            tensors |= {f"{name}.weight": weight, f"{name}.bias": bias}
        facts = {
            "version": VERSION,
            "space": self.arch.space.to_dict(),
            "arch": str(self.arch),
            "class_count": model.output_shape[1],
            "card": card and vars(card),
            "white_level": self.reading.white_level,
            "fit": self.reading.fit,
            "tells_strangers": bool(self.familiarity),
            "source": self.source,
            "credits": self.credits,
        }
        arrays = {name: np.ascontiguousarray(each) for name, each in tensors.items()}
        return pack_arrays(arrays, facts)

    @classmethod
    def read(cls, folder: Path) -> "Network":
        path = folder / WEIGHTS_FILE
        if not path.is_file():
            raise InputError(
                f"{folder} has no {WEIGHTS_FILE}, which earlier releases did not write. "
                "Run its `lutnas search` or `lutnas customize` again to make it."
            )
        with undamaged(path, "Restore it from a copy, or search again."):
            tensors, fields = read_arrays(path, "weights format", VERSION)
            facts = read_record(_Facts, fields)
            arch = Architecture.parse(facts.arch, facts.space)
            model = Model(arch.graph(facts.class_count), {}, card=facts.card)
            weights = _weights_of(model.graph.nodes, tensors)
            added = familiarity_layers(model.graph) if facts.tells_strangers else []
            familiarity = _weights_of(added, tensors)
        model = replace(model, weights=weights, warning="" if facts.card else UNTRAINED)
        reading = Reading(white_level=facts.white_level, fit=facts.fit)
        credits = {role: public_name(source) for role, source in facts.credits.items()}
        return cls(arch, model, reading, facts.source, credits, familiarity)


def _weights_of(nodes: Iterable[Node], tensors: Mapping[str, Array]) -> Weights:
    weights = {}
    for node in nodes:
        if node.weight_shape:
            own = Parameters(tensors[f"{node.name}.weight"], tensors[f"{node.name}.bias"])
            if own.weight.shape != node.weight_shape:
                raise ValueError(f"{node.name} has the shape {list(own.weight.shape)}")
            weights[node.name] = own
    return weights
