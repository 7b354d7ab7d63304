"""LiteRT on a GPU, in the worker or the agent: which GPU it is, and how much of a model it takes.

LiteRT says both only in its log.
"""

import re
from collections.abc import Callable
from pathlib import Path

from lutnas.devices.link import Channel
from lutnas.errors import InputError
from lutnas.profiler.engine import ModelFile, RefusedError, Startup
from lutnas.profiler.worker import Scratch, Worker
from lutnas.runtimes.litert.reader import subgraphs

_ADAPTER = re.compile(r"Selected adapter: ([^,\n]+).*adapterType=(.*)")
_REFUSALS = "Following operations are not supported by GPU delegate:"
_SHARES = re.compile(r"(No|\d+) operations will run on the GPU, and \D+(\d+) operations")
_NO_GPU = (
    "LiteRT finds no GPU there. On Linux it needs a Vulkan driver and libvulkan1. "
    "Install those, or leave out --accelerator."
)


class GpuWorker(Worker):
    """A worker whose backend is "GPU", or says which operators were left to the CPU."""

    def __init__(self, channel: Channel, scratch: Scratch, read_log: Callable[[], bytes]) -> None:
        self._read_log = read_log
        super().__init__(channel, scratch, ".tflite")

    @property
    def adapter(self) -> str:
        """The GPU's name, once a model has been loaded. A phone's OpenCL gives none."""
        found = _ADAPTER.search(self._log())
        if not found:
            return ""
        name, kind = found.groups()
        return f"{name}, a software adapter" if "Software" in kind else name

    def load(self, model: int, file: ModelFile) -> str:
        _check_feeds(file)
        try:
            backend = super().load(model, file)
        except RefusedError:
            if "No adapters found" in self._log():
                raise InputError(_NO_GPU) from None
            raise
        if backend == "GPU":
            return backend
        on_gpu, on_cpu, refused = _read_delegation(self._log())
        cause = f"refusing {', '.join(refused)}"
        if not on_gpu or file.feeds is None:  # Our own networks must be taken whole.
            raise RefusedError(f"the GPU is {cause}, so the CPU would be timed")
        total = on_gpu + on_cpu
        return f"GPU for {on_gpu} of {total} operators ({on_gpu / total:.0%}), {cause}"

    def startup(self, model: int) -> Startup:
        # The process's own memory leaves out what the driver holds.
        return super().startup(model)._replace(peak_memory_mb=None)

    def _log(self) -> str:
        return self._read_log().decode(errors="replace")


def _read_delegation(log: str) -> tuple[int, int, list[str]]:
    """Return the last model's counts of operators on the GPU and the CPU, and the refused kinds."""
    _, has_heading, report = log.rpartition(_REFUSALS)
    shares = _SHARES.search(report)
    if not (has_heading and shares):
        return 0, 0, ["all of it"]
    kinds = re.findall(r"^([^:\n]+):", report[: shares.start()], re.MULTILINE)
    on_gpu = 0 if shares[1] == "No" else int(shares[1])
    return on_gpu, int(shares[2]), list(dict.fromkeys(kinds))


def _check_feeds(file: ModelFile) -> None:
    """Refuse the inputs that only a CPU can be given."""
    feeds = file.feeds or ()
    if any(feed.values is not None for feed in feeds):
        raise InputError("A GPU cannot be given --input. Export the model with those values in it.")
    if not any(feed.is_chosen for feed in feeds):
        return
    content = file.content
    graph = subgraphs(content.read_bytes() if isinstance(content, Path) else content)[0]
    stored = [graph.tensors[place].shape for place in graph.inputs]
    if stored != [feed.shape for feed in feeds]:
        raise InputError(
            "A GPU compiles a model for the shapes in its file. Export it at the shape to be timed."
        )
