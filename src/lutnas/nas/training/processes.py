"""The processes that train together under torchrun, or this one alone."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from lutnas.errors import RunError
from lutnas.runtimes.pytorch.gpu import check_gpu

T = TypeVar("T")

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_PATIENCE = timedelta(hours=2)  # the leader may be profiling a phone, or running a teacher


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each with its sum over the processes."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        flat = flat.cpu() if distributed.get_backend() == "gloo" else flat
        with _peers():
            distributed.all_reduce(flat)
        for tensor, total in zip(
            tensors, torch.split(flat, [t.numel() for t in tensors]), strict=True
        ):
            tensor.copy_(total.view(tensor.shape))

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with _peers():
                distributed.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        self.add_up([arrived := torch.ones(1, device=self.device)])
        arrived.item()  # a GPU would otherwise only queue the wait


@contextmanager
def _peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(
            "Another process of this run has stopped. Run the command again to go on from the "
            "last checkpoint."
        ) from error


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    check_gpu(str(device), "To work on the CPU, set CUDA_VISIBLE_DEVICES=-1.")
    return device


@contextmanager
def join_group(loosely: bool = False) -> Iterator[ProcessGroup]:
    """A loose group talks through the CPU, so it may mix machines, and hears when one stops."""
    _keep_heap()
    device = best_device()
    loosely |= int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count()  # NCCL's rule
    if device.type == "cuda":
        torch.cuda.set_device(device)
    is_ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if is_ours:
        if platform.system() == "Windows":  # whose builds have neither libuv nor NCCL
            os.environ.setdefault("USE_LIBUV", "0")
        backend = "nccl" if distributed.is_nccl_available() and not loosely else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        if distributed.is_available() and distributed.is_initialized():
            yield ProcessGroup(distributed.get_rank(), distributed.get_world_size(), device)
        else:
            yield ProcessGroup(0, 1, device)
    finally:
        if is_ours:
            distributed.destroy_process_group()


def _keep_heap() -> None:
    """glibc would hand each step's buffers back to the system, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in [(_TRIM_THRESHOLD, 2**30), (_MMAP_THRESHOLD, 2**25)]:
            ctypes.CDLL(None).mallopt(option, size)
