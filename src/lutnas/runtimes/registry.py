"""The runtimes that we write model files for. `lutnas.backends` says where each can run."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from lutnas.errors import InputError

if TYPE_CHECKING:
    from lutnas.runtimes.model import Model


@dataclass(frozen=True)
class Runtime:
    """A runtime's package holds `writer.py`, for us, and `session.py`, for the worker."""

    name: str
    package: str
    suffix: str
    distributions: tuple[str, ...]  # any one of them provides it
    install: str
    layout: str = "NCHW"
    copies: float = 2  # of the weights, in the memory of a loaded model
    is_traced: bool = False  # its package has `tracer.py` too, and its writer has `PROBE_STYLES`
    largest_matrix_weight: int = 127  # in int8
    is_runnable: bool = True  # or else we only write its files

    @property
    def axes(self) -> list[int]:
        """The transposition from NCHW to its layout."""
        return ["NCHW".index(axis) for axis in self.layout]

    @property
    def session_script(self) -> Path:
        return Path(__file__).parent / self.package / "session.py"

    def write(self, model: "Model") -> bytes:
        try:
            data: bytes = self.module("writer").write(model)
        except ImportError as error:
            raise self.missing(f" ({error})") from error
        return data

    def module(self, name: str) -> ModuleType:
        try:
            return import_module(f"lutnas.runtimes.{self.package}.{name}")
        except ImportError as error:
            raise self.missing(f" ({error})") from error

    def require_runnable(self) -> None:
        if not self.is_runnable:
            raise InputError(
                f"lutnas writes {self.name} files, and cannot run them. Use Xcode, or give the "
                "winner in another runtime."
            )

    def missing(self, detail: str = "") -> InputError:
        return InputError(f"{self.name} is not installed{detail}. Run: {self.install}")


RUNTIMES = {
    runtime.name: runtime
    for runtime in [
        Runtime(
            name="onnxruntime",
            package="onnx",
            suffix=".onnx",
            distributions=("onnxruntime-gpu", "onnxruntime"),
            install="pip install onnxruntime",
            is_traced=True,
            copies=1,
            # On x86 without VNNI, a matrix product adds two terms in 16 bits: 2 * 255 * 64 fits.
            largest_matrix_weight=64,
        ),
        Runtime(
            name="litert",
            package="litert",
            suffix=".tflite",
            distributions=("ai-edge-litert", "tflite-runtime"),
            install="pip install ai-edge-litert",
            layout="NHWC",
            is_traced=True,
        ),
        Runtime(
            name="torch",
            package="pytorch",
            suffix=".pt",
            distributions=("torch",),
            install="pip install torch",
            copies=1,
        ),
        Runtime(
            name="pytorch-mobile",
            package="pytorch_mobile",
            suffix=".ptl",
            distributions=(),
            install="apt install python3-torch, and add --runner /usr/bin/python3",
        ),
        Runtime(
            name="executorch",
            package="executorch",
            suffix=".pte",
            distributions=("executorch",),
            install="pip install 'executorch>=1.4,<1.6'",
        ),
        Runtime(
            name="coreml",
            package="coreml",
            suffix=".mlmodel",
            distributions=("coremltools",),
            install="pip install coremltools",
            is_runnable=False,
        ),
    ]
}
_ALIASES = {"tflite": "litert"}


def get_runtime(name: str) -> Runtime:
    runtime = RUNTIMES.get(_ALIASES.get(name, name))
    if not runtime:
        raise InputError(f"Unknown runtime {name!r}. Use {', '.join(RUNTIMES)}.")
    return runtime


def runtime_of(file: str) -> Runtime:
    for runtime in RUNTIMES.values():
        if file.endswith(runtime.suffix):
            return runtime
    raise InputError(f"No runtime takes {file}. Upgrade lutnas, if a later release wrote it.")
