"""The runtimes that we can write for and time, and what each supports."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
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
    layout: str
    distributions: tuple[str, ...]
    install: str
    precisions: dict[str, tuple[str, ...]]  # by kind of hardware

    @property
    def session_script(self) -> Path:
        return Path(__file__).parent / self.package / "session.py"

    def write(self, model: "Model") -> bytes:
        data: bytes = import_module(f"lutnas.runtimes.{self.package}.writer").write(model)
        return data

    def installed_version(self) -> str | None:
        from importlib import metadata

        for distribution in self.distributions:
            try:
                return metadata.version(distribution)
            except metadata.PackageNotFoundError:
                continue
        return None

    def version(self) -> str:
        if version := self.installed_version():
            return version
        raise InputError(f"{self.name} is not installed. Run: {self.install}")

    def check(self, kind: str, precision: str) -> None:
        if precision not in self.precisions[kind]:
            raise InputError(
                f"{self.name} cannot run {precision!r} on {kind}. "
                f"Use --precision {' or '.join(self.precisions[kind])}."
            )


RUNTIMES = {
    runtime.name: runtime
    for runtime in [
        Runtime(
            name="onnxruntime",
            package="onnx",
            suffix=".onnx",
            layout="NCHW",
            distributions=("onnxruntime-gpu", "onnxruntime"),
            install="pip install onnxruntime",
            precisions={"cpu": ("fp32",)},
        ),
    ]
}


def get_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"Unknown runtime {name!r}. Use {', '.join(RUNTIMES)}.")
    return RUNTIMES[name]
