"""Using no more threads than there are free cores.

Torch's threads wait for each other after every operation, by spinning. So if another program takes
one of their cores, they are several times slower than fewer threads would be.
"""

from time import monotonic, process_time

import torch

_CHECK_EVERY_S = 10
_TRIAL_S = 0.1
_NEARLY_FREE = 0.7  # of a core; a thread that shares one with a busy program gets half


class _Threads:
    def __init__(self) -> None:
        self._most = 0
        self._chosen = 0
        self._checked_at = -float("inf")

    def fit(self) -> None:
        """Every few seconds, give torch a thread for each core that it can have to itself."""
        if torch.get_num_threads() != self._chosen:  # the program has set its own number
            self._most = self._chosen = torch.get_num_threads()
        if self._most == 1 or monotonic() - self._checked_at < _CHECK_EVERY_S:
            return
        free = int(_cores_granted(self._most) + 1 - _NEARLY_FREE)
        self._chosen = min(max(free, 1), self._most)
        torch.set_num_threads(self._chosen)
        self._checked_at = monotonic()


def _cores_granted(threads: int) -> float:
    """Keep so many threads busy for a moment, and return how many cores' time they got."""
    torch.set_num_threads(threads)
    values = torch.ones(2**19 * threads)
    began = monotonic()
    used = process_time()
    while monotonic() - began < _TRIAL_S:
        values.sigmoid_()
    return (process_time() - used) / (monotonic() - began)


fit_threads = _Threads().fit
