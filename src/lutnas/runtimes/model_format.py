"""The kinds of model file that a search writes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from lutnas.backends import DEFAULT_RUNTIME, require_backend, require_transformers
from lutnas.conditions import UNKNOWN, Conditions, Hardware
from lutnas.errors import InputError
from lutnas.options import refuse_options
from lutnas.results import ModelInput
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import Model

_ANY_CPU = Hardware("cpu", "", "")


class ModelFormat(NamedTuple):
    """What decides a model file, besides the network."""

    runtime: str
    precision: str
    batch: int
    is_portable: bool = False  # as for a `Model`
    has_integer_ends: bool = False  # an int8 file takes pixels, and gives 8-bit logits

    @property
    def is_lossy(self) -> bool:
        """Whether the file rounds its maps. LiteRT's fp16 rounds only the weights."""
        return self.precision != "fp32" and (self.runtime, self.precision) != ("litert", "fp16")

    @property
    def takes_pixels(self) -> bool:
        return self.has_integer_ends or self.runtime == "coreml"

    @classmethod
    def of(cls, conditions: Conditions) -> "ModelFormat":
        runtime = DEFAULT_RUNTIME["cpu"] if conditions.runtime == UNKNOWN else conditions.runtime
        is_onnx_float = (runtime, conditions.precision) == ("onnxruntime", "fp32")
        # On x86, ONNX Runtime fuses a hard-swish into its convolution, which is faster.
        is_portable = is_onnx_float and not conditions.hardware.is_x86
        return cls(runtime, conditions.precision, conditions.batch, is_portable)

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> "ModelFormat":
        """Return the format that the options ask for, in a search with no device and no table."""
        runtime = get_runtime(options.get("runtime", DEFAULT_RUNTIME["cpu"]))
        precision = options.get("precision", "fp32")
        batch = options.get("batch", 1)
        conditions = Conditions(_ANY_CPU, runtime.name, precision=precision, batch=batch)
        if runtime.is_runnable:
            require_backend(conditions)
        elif (precision, batch) != ("fp32", 1):
            raise InputError(
                f"A {runtime.name} file is for one image, and the device chooses its precision. "
                "Leave out --precision and --batch."
            )
        return cls.of(conditions)

    @staticmethod
    def refuse_unused(options: Mapping[str, Any]) -> None:
        """Refuse the options that only a device has a use for."""
        unused = ["threads", "accelerator", "cores", "runtime_version", "runtime_lib", "agent"]
        refuse_options(options, unused, "With no --device, nothing is timed.")

    def require_transformers(self) -> None:
        """Refuse a runtime whose files cannot hold a vision transformer."""
        if not get_runtime(self.runtime).is_runnable:
            raise InputError(
                f"A transformer is not written for {self.runtime}. Build with --recipe distil."
            )
        require_transformers(Conditions(_ANY_CPU, self.runtime))

    def applied_to(self, model: Model) -> Model:
        return replace(
            model, precision=self.precision, batch=self.batch, is_portable=self.is_portable
        )

    def input(self, resolution: int) -> ModelInput:
        layout = get_runtime(self.runtime).layout
        sides = {"N": self.batch, "C": 3, "H": resolution, "W": resolution}
        shape = [sides[axis] for axis in layout]
        return ModelInput(resolution=resolution, layout=layout, dtype="float32", shape=shape)
