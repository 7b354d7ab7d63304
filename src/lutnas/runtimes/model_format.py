"""The kinds of model file that a search writes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lutnas.backends import DEFAULT_RUNTIME, require_backend, require_transformers
from lutnas.conditions import UNKNOWN, Conditions, Hardware
from lutnas.options import refuse_options
from lutnas.results import ModelInput
from lutnas.runtimes import get_runtime

_ANY_CPU = Hardware("cpu", "", "")


class ModelFormat(NamedTuple):
    """What decides a model file, besides the network."""

    runtime: str
    precision: str
    batch: int

    @classmethod
    def of(cls, conditions: Conditions) -> "ModelFormat":
        runtime = DEFAULT_RUNTIME["cpu"] if conditions.runtime == UNKNOWN else conditions.runtime
        return cls(runtime, conditions.precision, conditions.batch)

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> "ModelFormat":
        """Return the format that the options ask for, in a search with no device and no table."""
        runtime = get_runtime(options.get("runtime", DEFAULT_RUNTIME["cpu"]))
        precision = options.get("precision", "fp32")
        require_backend(Conditions(_ANY_CPU, runtime.name, precision=precision))
        return cls(runtime.name, precision, options.get("batch", 1))

    @staticmethod
    def refuse_unused(options: Mapping[str, Any]) -> None:
        """Refuse the options that only a device has a use for."""
        unused = ["threads", "accelerator", "cores", "runtime_version", "runtime_lib", "agent"]
        refuse_options(options, unused, "With no --device, nothing is timed.")

    def require_transformers(self) -> None:
        """Refuse a runtime whose files cannot hold a vision transformer."""
        require_transformers(Conditions(_ANY_CPU, self.runtime))

    def input(self, resolution: int) -> ModelInput:
        layout = get_runtime(self.runtime).layout
        sides = {"N": self.batch, "C": 3, "H": resolution, "W": resolution}
        shape = [sides[axis] for axis in layout]
        return ModelInput(resolution=resolution, layout=layout, dtype="float32", shape=shape)
