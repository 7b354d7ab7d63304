"""Runtimes on a phone: install the program, start it, and check it against this computer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lutnas._util import home
from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.devices.android.phone import Phone
from lutnas.errors import InputError, RunError
from lutnas.profiler.android.build import ABI, agent_binary
from lutnas.profiler.android.launches import Launches
from lutnas.profiler.android.libraries import LIBRARIES, fingerprint, read_program
from lutnas.profiler.android.runners import RUNNERS
from lutnas.profiler.android.scratch import PhoneFolder
from lutnas.profiler.engine import ModelFile, RefusedError, Timer, Tools
from lutnas.profiler.worker import Worker
from lutnas.runtimes import Runtime
from lutnas.runtimes.model import Model
from lutnas.runtimes.weights import random_input
from lutnas.spaces import Block
from lutnas.spaces.blocks import lower

SELF_TEST_MODEL = 65535
_TOLERANCE = {"fp32": 0.01, "int8": 0.25}  # of the largest output


@dataclass(frozen=True)
class PhoneEngine:
    runtime: Runtime
    version: str
    tools: Tools
    runner: bytes | None  # the maker's program, where our agent cannot serve

    @property
    def launches_each_visit(self) -> bool:
        return self.runner is not None

    @classmethod
    def find(cls, runtime: Runtime, accelerator: str, tools: Tools) -> "PhoneEngine":
        if runtime.name not in LIBRARIES or accelerator == "gpu":
            runner = _runner(runtime, tools.runner)
            return cls(runtime, fingerprint(runner), tools, runner)
        if tools.runner:
            raise InputError(f"{runtime.name} needs no --runner on a phone's CPU. Leave it out.")
        library, own = LIBRARIES[runtime.name], tools.runtime_lib
        version = fingerprint(library.own_copy(own)) if own else library.version
        return cls(runtime, version, tools, None)

    def check(self, device: Device, conditions: Conditions) -> None:
        assert isinstance(device, Phone)
        if self.runtime.name == "pytorch-mobile" and conditions.threads > 1:
            raise InputError("speed_benchmark_torch cannot set its threads. Leave out --threads.")
        if (
            not self.runner
            and device.abi != ABI
            and not (self.tools.agent and self.tools.runtime_lib)
        ):
            raise InputError(
                f"{device.name} runs {device.abi}, and our agent and libraries are for {ABI}. "
                "Give builds for it as --agent and --runtime-lib."
            )

    def start(self, device: Device, conditions: Conditions) -> Timer:
        assert isinstance(device, Phone)
        mask = sum(1 << core for core in device.core_numbers(conditions.cores))
        folder = PhoneFolder(device)
        timer: Timer | None = None
        try:
            if self.runner:
                folder.install(self.runner)
                timer = Launches(device, folder, RUNNERS[self.runtime.name], conditions, mask)
            else:
                timer = self._start_agent(device, folder, conditions.threads, mask)
            self._test(timer, device, conditions)
            if self.tools.runner:  # only now, so that a wrong one does not replace a good one
                name = RUNNERS[self.runtime.name].name
                home.remember(f"android {name}", str(Path(self.tools.runner).absolute()))
        except BaseException as error:
            (timer or folder).close()
            if isinstance(error, RefusedError):
                raise RunError(
                    f"{self.runtime.name} did not start on {device.name}: {error}. "
                    "Check that the programs and libraries given were built for it."
                ) from error
            raise
        return timer

    def _start_agent(self, phone: Phone, folder: PhoneFolder, threads: int, mask: int) -> Timer:
        own = self.tools.agent
        folder.install(read_program(Path(own), "--agent") if own else agent_binary())
        contents = LIBRARIES[self.runtime.name].contents(self.tools.runtime_lib, phone.abi)
        library, log = folder.put("runtime.so", contents), f"{folder.path}/log"
        agent = f"{folder.program} {self.runtime.name} {library} {threads} {mask:x} 2>{log}"
        # The agent ends with its input, so the folder goes too if the cable is pulled.
        channel = phone.link.open(
            f"trap 'rm -rf {folder.path}' EXIT; trap exit HUP PIPE; "
            "export ORT_DISABLE_TELEMETRY=1; "
            f'{folder.tracked(agent)}; echo "the agent exited with $?: $(tail -n 1 {log})"'
        )
        return Worker(channel, folder, self.runtime.suffix)

    def _test(self, timer: Timer, phone: Phone, conditions: Conditions) -> None:
        """A wrong library, linker or kernel would otherwise give times for wrong answers."""
        from lutnas.runtimes.pytorch.module import evaluate

        model = Model.untrained(lower(_SELF_TEST), conditions.precision)
        images = (
            np.ones(model.input_shape, np.float32) if self.runner else random_input(model.graph, 1)
        )
        expected = evaluate(model, images).ravel()
        images = images.transpose(self.runtime.axes)
        timer.load(
            SELF_TEST_MODEL, ModelFile("network", model.input_shape, self.runtime.write(model))
        )
        output = timer.compute(SELF_TEST_MODEL, images.tobytes())
        timer.drop(SELF_TEST_MODEL)
        limit = _TOLERANCE[conditions.precision] * np.abs(expected).max()
        if len(output) != expected.nbytes or not np.allclose(
            np.frombuffer(output, np.float32), expected, 0, limit
        ):
            raise RunError(
                f"The self-test failed: {self.runtime.name} on {phone.name} does not give this "
                "computer's output for a small model. Try another --runtime-lib or --runner."
            )


_SELF_TEST = {
    f"block{index}": Block.from_key(key)
    for index, key in enumerate(
        [
            "conv-r16-i3-o16-k3-s2-hswish",
            "mbconv-r8-i16-m48-o16-k5-s1-se16-relu-res",
            "pool-r8-i16-o16",
            "classifier-r1-i16-o6",
        ]
    )
}


def _runner(runtime: Runtime, given: str | None) -> bytes:
    name = RUNNERS[runtime.name].name
    if not (path := given or home.recall(f"android {name}")):
        raise InputError(
            f"This needs {name}, built for Android. Give it once as --runner PATH; "
            "docs/phones.md says where to get it."
        )
    return read_program(Path(path), "--runner")
