"""Tensors and a little JSON in one safetensors file, replaced whole or not at all."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lutnas._util.files import write_whole
from lutnas._util.format_version import check_version, undamaged
from lutnas._util.impostors import refuse_impostor
from lutnas.errors import InputError

VERSION = 2

Tensors = dict[str, Tensor]


def write(path: Path, groups: Mapping[str, Mapping[str, Tensor]], **facts: Any) -> None:
    tensors = {
        f"{group}/{name}": tensor.detach().cpu().contiguous()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    write_whole({path: save(tensors, {"lutnas": json.dumps({"version": VERSION, **facts})})})


@contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Tensors], dict[str, Any]]]:
    """Yield a checkpoint's tensor groups and its JSON facts.

    An error that the caller meets while reading them is reported as a damaged file.
    """
    groups: dict[str, Tensors] = {}
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()["lutnas"])
            for key in file.keys():  # noqa: SIM118, it is no mapping
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        refuse_impostor(path)
        raise InputError(f"Cannot read {path} ({error}). Restore it from a copy.") from None
    with undamaged(path, "Restore it from a copy."):
        check_version(path, "checkpoint format", facts["version"], VERSION)
        yield groups, facts


@dataclass(frozen=True)
class Checkpoint:
    """Training after `step` steps. `extras` and `facts` hold whatever else it needs to go on."""

    step: int
    weights: Tensors
    optimiser: Tensors = field(default_factory=dict)
    extras: dict[str, Tensors] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        groups = {"weights": self.weights, "optimiser": self.optimiser, **self.extras}
        write(path, groups, step=self.step, **self.facts)

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator["Checkpoint"]:
        """Yield the checkpoint. An error in reading from it is reported as a damaged file."""
        with opened(path) as (groups, facts):
            if "shared" in groups:  # version 1 of a fleet's search-STEP.safetensors
                groups["weights"] = groups.pop("shared")
                facts["step"] = int(path.stem.removeprefix("search-"))
            step = msgspec.convert(facts["step"], Annotated[int, msgspec.Meta(ge=0)])
            weights = groups.pop("weights")
            optimiser = groups.pop("optimiser", {})
            yield cls(step, weights, optimiser, groups, facts)
