"""A winner apart from any runtime, and weights.safetensors, which holds it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from lutnas._util.format_version import check_version, undamaged
from lutnas.errors import InputError
from lutnas.runtimes.model import Card, Model
from lutnas.runtimes.weights import Parameters
from lutnas.spaces import Architecture, Space
from lutnas.spaces.definition import read_record

WEIGHTS_FILE = "weights.safetensors"
VERSION = 1


@dataclass(frozen=True)
class _Facts:
    space: Space
    arch: str
    class_count: int
    card: Card | None
    white_level: int | None
    source: str
    credits: dict[str, str]


@dataclass(frozen=True)
class Network:
    """A trained one's model has a card, and the ranges that int8 needs in place of any image."""

    arch: Architecture
    model: Model
    white_level: int | None
    source: str  # a digest of the training that made the weights
    credits: dict[str, str]  # the donor and the teacher

    def serialised(self) -> bytes:
        model, card = self.model, self.model.card
        tensors = {f"ranges/{name}": each for name, each in (model.ranges or {}).items()}
        for name, (weight, bias) in model.weights.items():
            tensors |= {f"{name}.weight": weight, f"{name}.bias": bias}
        facts = {
            "version": VERSION,
            "space": self.arch.space.to_dict(),
            "arch": str(self.arch),
            "class_count": model.output_shape[1],
            "card": card and vars(card),
            "white_level": self.white_level,
            "source": self.source,
            "credits": self.credits,
        }
        arrays = {name: np.ascontiguousarray(each) for name, each in tensors.items()}
        return save(arrays, {"lutnas": json.dumps(facts)})

    @classmethod
    def read(cls, folder: Path) -> "Network":
        if not (path := folder / WEIGHTS_FILE).is_file():
            raise InputError(
                f"{folder} has no {WEIGHTS_FILE}, which earlier releases did not write. "
                "Run its `lutnas search` or `lutnas customize` again to make it."
            )
        with undamaged(path, "Restore it from a copy, or search again."):
            try:
                with safe_open(path, "np") as file:
                    fields = json.loads(file.metadata()["lutnas"])
                    tensors = {name: file.get_tensor(name).copy() for name in file.keys()}  # noqa: SIM118
            except SafetensorError as error:
                raise ValueError(error) from None
            check_version(path, "weights format", fields["version"], VERSION)
            facts = read_record(_Facts, fields)
            arch = Architecture.parse(facts.arch, facts.space)
            model, weights = Model(arch.graph(facts.class_count), {}, card=facts.card), {}
            for node in (each for each in model.graph.nodes if each.weight_shape):
                own = Parameters(
                    tensors.pop(f"{node.name}.weight"), tensors.pop(f"{node.name}.bias")
                )
                if own.weight.shape != node.weight_shape:
                    raise ValueError(f"{node.name} has the shape {list(own.weight.shape)}")
                weights[node.name] = own
        ranges = {name.removeprefix("ranges/"): each for name, each in tensors.items()}
        model = replace(model, weights=weights, ranges=ranges or None)
        return cls(arch, model, facts.white_level, facts.source, facts.credits)
