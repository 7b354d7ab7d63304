"""A stand-in for this computer or a phone, with its own clock and a temper of your choosing."""

import math
from dataclasses import dataclass, field
from random import Random

from standins import lone_block_ms, network_ms

from lutnas.devices.base import Health
from lutnas.devices.local import Processor
from lutnas.profiler import rounds, spot_check, trial
from lutnas.profiler.bench import Bench
from lutnas.profiler.engine import Calls, ModelFile, Startup
from lutnas.profiler.local import LocalEngine
from lutnas.spaces import Architecture, Block, Space

LONGEST_S = trial.LONGEST_S  # before the tests shorten it for real devices
NEIGHBOUR_S = {True: 10, False: 20}  # how long it stays busy, and idle


@dataclass
class SimulatedDevice:
    """Each of the factors is on a call's time."""

    space: Space
    slowdown: float = 1.0
    when_hot: float = 1.0
    heating_s: float = 30  # from cold, it throttles after half of this, and fully after 1.6 times
    is_phone: bool = False
    tells_heat: bool = False
    with_neighbour: float = 1.0
    after_idling: float = 1.0
    one_call_in_thirty: float = 1.0
    by_network: dict[str, float] = field(default_factory=dict)  # that no reference network shows
    networks: float = 1.0  # likewise, for all
    rng: Random = field(default_factory=lambda: Random(0))
    now_s: float = 0.0
    heat: float = 0.0
    is_neighbour_busy: bool = False
    loaded: dict[int, tuple[float, int]] = field(default_factory=dict)

    def attach(self, patch):
        patch.setattr(LocalEngine, "start", lambda *_: self)
        patch.setattr(Bench, "_file", lambda _, s: ModelFile(s.kind, (), s.key.encode()))
        for module in (rounds, spot_check):
            patch.setattr(module, "monotonic", lambda: self.now_s)
        patch.setattr(trial, "LONGEST_S", LONGEST_S)
        patch.setattr(Processor, "is_remote", self.is_phone)
        patch.setattr(Processor, "health", lambda _: self.health())
        return self

    def health(self):
        return Health(None, 30 + 40 * self.heat if self.tells_heat else None, None, None)

    def idle(self, seconds):
        self._pass(seconds, is_busy=False)

    def stopwatch_ms(self, arch, seconds):
        """The calls of a plain loop."""
        calls_ms, until, true_ms = [], self.now_s + seconds, self._truth(arch)[0]
        while self.now_s < until:
            calls_ms.append(self._call(true_ms))
        return calls_ms

    def load(self, model, file):
        self.loaded[model] = self._truth(file.content.decode())
        return "stand-in"

    def time(self, requests, period_ms=0):
        for model, warmup, calls in requests:
            true_ms = self.loaded[model][0]
            for _ in range(warmup):
                self._call(true_ms)
            yield Calls(self.now_s, [self._call(true_ms, period_ms) for _ in range(calls)])

    def startup(self, model):
        return Startup(5.0, 2.0, 1 + (self.loaded[model][1] / 1e5) ** 1.2)

    def drop(self, model):
        del self.loaded[model]

    def renew(self):
        return False

    def close(self):
        self.loaded.clear()

    def _truth(self, key):
        if "/" not in key:
            return lone_block_ms(Block.from_key(key)), 0
        arch = Architecture.parse(key.removeprefix("reference "), self.space)
        factor = 1 if key.startswith("reference") else self.by_network.get(key, self.networks)
        return factor * network_ms(arch), arch.params(1000)

    def _call(self, true_ms, period_ms=0):
        ms = true_ms * self.slowdown * self.rng.lognormvariate(0, 0.01)
        ms *= 1 + (self.when_hot - 1) * min(max(self.heat - 0.4, 0) / 0.4, 1)
        ms *= self.with_neighbour if self.is_neighbour_busy else 1
        ms *= self.after_idling if period_ms > ms else 1
        ms *= self.one_call_in_thirty if self.rng.random() < 1 / 30 else 1
        self._pass(ms / 1000, is_busy=True)
        self.idle(max(period_ms - ms, 0) / 1000)
        return ms

    def _pass(self, seconds, is_busy):
        self.now_s += seconds
        self.heat += (is_busy - self.heat) * -math.expm1(-seconds / self.heating_s)
        left = seconds
        while (left := left - self.rng.expovariate(1 / NEIGHBOUR_S[self.is_neighbour_busy])) > 0:
            self.is_neighbour_busy = not self.is_neighbour_busy
