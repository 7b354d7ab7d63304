"""Calling a .tflite file on a GPU. Runs in the worker, so it imports nothing of ours."""

from __future__ import annotations

from functools import cache
from math import prod
from typing import Any

from ai_edge_litert.compiled_model import (
    CompiledModel,
    Environment,
    GpuOptions,
    HardwareAccelerator,
    Options,
)
from numpy.random import default_rng

_environment = cache(Environment.create)  # models that share it share the GPU's compiled kernels


class Session:
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        gpu_options = GpuOptions(enforce_f32=settings["precision"] == "fp32")

        def compiled(accelerators: Any) -> Any:
            options = Options(accelerators, gpu_options=gpu_options)
            return CompiledModel.from_file(path, environment=_environment(), options=options)

        # With the CPU allowed, LiteRT calls a model fully accelerated even if the CPU runs it.
        try:
            self._model = compiled(HardwareAccelerator.GPU)
            self.backend = "GPU"
        except RuntimeError:
            self._model = compiled(HardwareAccelerator.GPU | HardwareAccelerator.CPU)
            self.backend = "GPU+CPU"
        self._inputs = self._model.create_input_buffers(0)
        self._outputs = self._model.create_output_buffers(0)
        self._feeds = [
            default_rng(0).random(count, "float32").astype(dtype)
            for count, dtype in map(_contents, self._inputs)
        ]
        self._results = [_contents(buffer) for buffer in self._outputs]

    def call(self) -> list[Any]:
        """Run the model. That only queues the work, and reading the outputs waits for it."""
        for buffer, values in zip(self._inputs, self._feeds, strict=True):
            buffer.write(values)
        self._model.run_by_index(0, self._inputs, self._outputs)
        return [
            buffer.read(*contents)
            for buffer, contents in zip(self._outputs, self._results, strict=True)
        ]

    def compute(self, values: Any) -> Any:
        self._feeds = [values]
        return self.call()[0]


def _contents(buffer: Any) -> tuple[int, str]:
    """Return how many values a buffer holds, and their type."""
    details = buffer.get_tensor_details()
    return prod(details["shape"]), details["dtype"]
