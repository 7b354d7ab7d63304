"""The processes that train together under torchrun, or this one alone."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from threading import Condition, Thread
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from lutnas.errors import InputError, LutnasError, RunError
from lutnas.progress import OnProgress, Progress
from lutnas.runtimes.pytorch.gpu import check_gpu

T = TypeVar("T")

_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_STARTING = timedelta(hours=2)  # machines are started by hand, one after another
_PATIENCE = timedelta(seconds=30)
_BEAT_S = 1.0


def _lost() -> RunError:
    return RunError(
        "Another process of this run has stopped, or the link to it is down. Run the same command "
        "on every machine again, to go on from the last checkpoint."
    )


class Heartbeat:
    """Tells a process that is busy from one that is gone.

    A cut link closes no socket, so only a timeout shows it. But a process may rightly be minutes
    away, profiling a phone. So a thread of each keeps saying how many meetings it has reached.
    """

    def __init__(self) -> None:
        self._group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        self._changed = Condition()
        self._ours = self._everyones = 0  # meetings reached
        self._is_leaving = self._has_ended = self._has_failed = False
        self._thread = Thread(target=self._beat, daemon=True)
        self._thread.start()

    def meet(self) -> None:
        """Wait, for however long, until every process has come this far."""
        with self._changed:
            self._ours += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._everyones == self._ours or self._has_ended)
            if self._everyones < self._ours:
                raise _lost()

    def check(self) -> None:
        if self._has_failed:
            raise _lost()

    def leave(self) -> None:
        with self._changed:
            self._is_leaving = True
            self._changed.notify_all()
        self._thread.join()

    def _beat(self) -> None:
        while not self._has_ended:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._ours > self._everyones or self._is_leaving, _BEAT_S
                )
                news = torch.tensor([self._ours, not self._is_leaving])
            try:
                distributed.all_reduce(news, distributed.ReduceOp.MIN, self._group)
            except RuntimeError:
                self._has_failed = True
                news = torch.tensor([self._everyones, False])
            with self._changed:
                self._everyones = int(news[0])
                self._has_ended = not news[1]
                self._changed.notify_all()


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int
    device: torch.device
    heartbeat: Heartbeat | None = None
    group: Any = None  # torch's, with a short timeout

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def alone(self) -> "ProcessGroup":
        return ProcessGroup(0, 1, self.device)

    def listener(self, on_progress: OnProgress) -> OnProgress:
        """Return a callback that reports only in the leader, and raises if a process is lost."""

        def report(progress: Progress) -> None:
            if self.heartbeat:
                self.heartbeat.check()
            if self.leads:
                on_progress(progress)

        return report

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the processes."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        if distributed.get_backend() == "gloo":
            flat = flat.cpu()
        with self._together():
            distributed.all_reduce(flat, group=self.group)
        totals = torch.split(flat, [tensor.numel() for tensor in tensors])
        for tensor, total in zip(tensors, totals, strict=True):
            tensor.copy_(total.view(tensor.shape))

    def gather(self, value: T) -> list[T]:
        """Return every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with self._together():
                distributed.all_gather_object(values, value, self.group)
        return values

    def from_leader(self, value: T) -> T:
        values = [value]
        if self.size > 1:
            with self._together():
                distributed.broadcast_object_list(values, 0, self.group)
        return values[0]

    def wait(self) -> None:
        if self.heartbeat:
            self.heartbeat.meet()

    @contextmanager
    def _together(self) -> Iterator[None]:
        self.wait()
        try:
            yield
        except RuntimeError as error:
            raise _lost() from error


ALONE = ProcessGroup(0, 1, torch.device("cpu"))


@contextmanager
def together(processes: ProcessGroup) -> Iterator[None]:
    """Raise in every process, with the same message, if the block fails in any of them."""
    failure = None
    try:
        yield
    except LutnasError as error:
        failure = [isinstance(error, InputError), str(error)]
    for is_input, message in filter(None, processes.gather(failure)):
        raise (InputError if is_input else RunError)(message)


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    check_gpu(str(device), "To work on the CPU, set CUDA_VISIBLE_DEVICES=-1.")
    return device


@contextmanager
def join_group(loosely: bool = False) -> Iterator[ProcessGroup]:
    """Yield the group of processes that torchrun started, or this process alone.

    A loose group communicates through the CPU, so it may mix machines, and notices when one stops.
    """
    _keep_heap()
    device = best_device()
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count():
        loosely = True  # NCCL needs a GPU for each process
    if device.type == "cuda":
        torch.cuda.set_device(device)
    is_ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if is_ours:
        if platform.system() == "Windows":  # whose builds have neither libuv nor NCCL
            os.environ.setdefault("USE_LIBUV", "0")
        backend = "nccl" if distributed.is_nccl_available() and not loosely else "gloo"
        distributed.init_process_group(backend, timeout=_STARTING)
    with ExitStack() as ending:
        if is_ours:
            ending.callback(distributed.destroy_process_group)
        if distributed.is_available() and distributed.is_initialized():
            group = distributed.new_group(timeout=_PATIENCE)
            heartbeat = Heartbeat()
            ending.callback(heartbeat.leave)
            rank = distributed.get_rank()
            size = distributed.get_world_size()
            yield ProcessGroup(rank, size, device, heartbeat, group)
        else:
            yield ProcessGroup(0, 1, device)


def _keep_heap() -> None:
    """Stop glibc from returning each step's buffers to the system and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in [(_TRIM_THRESHOLD, 2**30), (_MMAP_THRESHOLD, 2**25)]:
            ctypes.CDLL(None).mallopt(option, size)
