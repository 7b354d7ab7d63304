"""The back ends: one row for each way to run a runtime on an accelerator.

A row is plain data, so any part may ask it what a back end can do without importing a runtime.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lutnas.conditions import Conditions, Hardware, defaults_on
from lutnas.errors import InputError


@dataclass(frozen=True)
class Backend:
    """A runtime on one accelerator of some kinds of device."""

    runtime: str  # whose writer makes the model files
    accelerator: str
    kinds: list[str]  # the values of `Hardware.kind` that have it
    precisions: list[str]  # the first is the default
    engine: str  # the class that starts its timers, as MODULE:NAME under `lutnas.profiler`
    session: str = "session.py"  # the file of the runtime's folder that a local worker loads
    runner: str = ""  # the maker's benchmark program, if each visit launches one
    adds_up: bool = True  # a model's time is the sum of its parts' times
    has_profiler: bool = False  # it can time each operator of a model
    paces: bool = True  # it can start calls at a fixed rate
    takes_transformers: bool = True

    @property
    def is_gpu_delegate(self) -> bool:
        """Whether it takes the CPU's own files, and computes them in a precision of its own."""
        return (self.runtime, self.accelerator) == ("litert", "gpu")


_LOCAL = "local:LocalEngine"
_AGENT = "remote.agents:AgentEngine"
_REMOTE_KINDS = ["android", "linux"]
_LITERT_PRECISIONS = ["fp32", "int8", "fp16"]  # A CPU computes an fp16 file in fp32.

BACKENDS = [
    Backend("onnxruntime", "cpu", ["cpu"], ["fp32", "int8"], _LOCAL, has_profiler=True),
    Backend("onnxruntime", "cpu", _REMOTE_KINDS, ["fp32", "int8"], _AGENT, has_profiler=True),
    Backend(
        "onnxruntime",
        "gpu",
        ["cuda"],
        ["fp32", "fp16"],
        "local:OnnxCudaEngine",
        takes_transformers=False,
        adds_up=False,
        has_profiler=True,
    ),
    Backend("litert", "cpu", ["cpu"], _LITERT_PRECISIONS, _LOCAL, has_profiler=True),
    Backend("litert", "cpu", _REMOTE_KINDS, _LITERT_PRECISIONS, _AGENT, has_profiler=True),
    Backend(
        "litert",
        "gpu",
        ["cpu"],
        ["fp16", "fp32"],
        "local:LiteRtGpuEngine",
        session="gpu_session.py",
        adds_up=False,
        takes_transformers=False,
    ),
    Backend(
        "litert",
        "gpu",
        _REMOTE_KINDS,
        ["fp16", "fp32"],
        _AGENT,
        adds_up=False,
        takes_transformers=False,
    ),
    Backend("torch", "cpu", ["cpu"], ["fp32"], _LOCAL, has_profiler=True),
    Backend(
        "torch",
        "gpu",
        ["cuda"],
        ["fp32", "fp16"],
        "local:TorchCudaEngine",
        adds_up=False,
        has_profiler=True,
    ),
    Backend("torch", "gpu", ["mps"], ["fp32", "fp16"], _LOCAL, adds_up=False, has_profiler=True),
    Backend(
        "pytorch-mobile",
        "cpu",
        ["cpu"],
        ["fp32"],
        "local:LiteInterpreterEngine",
        takes_transformers=False,
    ),
    Backend(
        "pytorch-mobile",
        "cpu",
        ["android"],
        ["fp32"],
        "remote.torch_runners:SpeedBenchmarkTorch",
        runner="speed_benchmark_torch",
        paces=False,
        takes_transformers=False,
    ),
    Backend("executorch", "cpu", ["cpu"], ["fp32"], _LOCAL, takes_transformers=False),
    Backend(
        "executorch",
        "cpu",
        ["android"],
        ["fp32"],
        "remote.torch_runners:ExecutorRunner",
        runner="executor_runner",
        paces=False,
        takes_transformers=False,
    ),
]
DEFAULT_RUNTIME = {
    "cpu": "onnxruntime",
    "cuda": "torch",
    "mps": "torch",
    "android": "litert",
    "linux": "onnxruntime",
}


def backend_of(conditions: Conditions) -> Backend | None:
    """Return the back end of these conditions. An imported table may have none."""
    wanted = (conditions.runtime, conditions.accelerator)
    for row in BACKENDS:
        if (row.runtime, row.accelerator) == wanted and conditions.hardware.kind in row.kinds:
            return row
    return None


def usual_conditions(hardware: Hardware, given: Mapping[str, Any]) -> Conditions:
    """Return the default conditions for the given accelerator and runtime, if any are given."""
    defaults = defaults_on(hardware)
    accelerator = given.get("accelerator", defaults["accelerator"])
    runtimes = [row.runtime for row in _on(hardware, accelerator)]
    usual = DEFAULT_RUNTIME[hardware.kind]
    runtime = given.get("runtime", usual if usual in runtimes else runtimes[0])
    conditions = replace(Conditions(hardware, **defaults), accelerator=accelerator, runtime=runtime)
    backend = backend_of(conditions)
    return replace(conditions, precision=backend.precisions[0]) if backend else conditions


def require_backend(conditions: Conditions) -> Backend:
    """Return the back end that can run these conditions, or raise with the options that would."""
    hardware = conditions.hardware
    place = hardware.kind
    if conditions.accelerator != defaults_on(hardware)["accelerator"]:
        place = f"{hardware.kind} {conditions.accelerator}"
    backend = backend_of(conditions)
    if not backend:
        runtimes = [row.runtime for row in _on(hardware, conditions.accelerator)]
        raise InputError(
            f"{conditions.runtime} cannot run on {place}. Use --runtime {' or '.join(runtimes)}."
        )
    if conditions.precision not in backend.precisions:
        raise InputError(
            f"{conditions.runtime} cannot run {conditions.precision!r} on {place}. "
            f"Use --precision {' or '.join(backend.precisions)}."
        )
    return backend


def require_transformers(conditions: Conditions) -> None:
    """Refuse a back end that cannot run a vision transformer."""
    if not require_backend(conditions).takes_transformers:
        raise InputError(
            f"{conditions.runtime} cannot run a transformer on this {conditions.accelerator}. "
            "Use --runtime onnxruntime or litert on a CPU, or torch."
        )


def _on(hardware: Hardware, accelerator: str) -> list[Backend]:
    """Return the back ends for one accelerator of the hardware. Raise if there are none."""
    rows = [row for row in BACKENDS if hardware.kind in row.kinds]
    accelerators = dict.fromkeys(row.accelerator for row in rows)
    if accelerator not in accelerators:
        raise InputError(
            f"This {hardware.kind} device has no accelerator {accelerator!r}. "
            f"Use --accelerator {' or '.join(accelerators)}."
        )
    return [row for row in rows if row.accelerator == accelerator]
