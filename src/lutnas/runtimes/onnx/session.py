"""Loading and calling an ONNX file. Runs in the worker, so it imports nothing of ours."""

from __future__ import annotations

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

_DTYPES = {"float": "float32", "double": "float64"}

# One arena for all sessions: many models stay loaded, and only one runs at a time.
ort.create_and_register_allocator(
    ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT),
    None,
)


class Session:
    backend = "CPUExecutionProvider"

    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = settings["threads"]
        options.log_severity_level = 3
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Or the last model's threads would spin through the next model's visit.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = ort.InferenceSession(path, options, providers=[self.backend])
        self._feed = {
            spec.name: _random_input(spec, settings["batch"]) for spec in self._session.get_inputs()
        }

    def call(self) -> Any:
        return self._session.run(None, self._feed)

    def compute(self, values: Any) -> Any:
        [(name, example)] = self._feed.items()
        return self._session.run(None, {name: values.reshape(example.shape)})[0]


def _random_input(spec: Any, batch: int) -> Any:
    shape = list(spec.shape)
    if shape and not isinstance(shape[0], int):
        shape[0] = batch
    if not all(isinstance(side, int) for side in shape):
        raise ValueError(
            f"input {spec.name!r} has the open shape {spec.shape}; export it with a fixed size"
        )
    element = spec.type.removeprefix("tensor(").removesuffix(")")
    return np.random.default_rng(0).random(shape).astype(_DTYPES.get(element, element))
