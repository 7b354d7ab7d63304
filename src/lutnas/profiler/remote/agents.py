"""Our agent for phones and boards: building it with the ziglang package, and starting it."""

import hashlib
import re
import subprocess
import sys
import tempfile
from functools import partial
from importlib import metadata
from pathlib import Path

from lutnas._util import home
from lutnas.conditions import Conditions
from lutnas.devices import Device
from lutnas.devices.board import Board
from lutnas.errors import InputError, RunError
from lutnas.profiler.engine import Timer
from lutnas.profiler.gpu import GpuWorker
from lutnas.profiler.remote.engine import RemoteEngine, RemoteFolder, fingerprint, read_program
from lutnas.profiler.remote.libraries import ANDROID_ABI, LIBRARIES, Library, cache_kind
from lutnas.profiler.worker import Worker

ABIS = {"android": [ANDROID_ABI], "linux": ["aarch64", "x86_64"]}  # by the kind of hardware
_OLDEST_GLIBC = "2.27"
SOURCE = Path(__file__).parent / "agent"
_CLANG = [
    "clang",
    "--target=aarch64-linux-android24",
    *["-O2", "-fPIC", "-ffreestanding", "-nostdinc", "-fno-stack-protector", "-c"],
]
_PROGRAM = [
    "-pie",
    "--dynamic-linker=/system/bin/linker64",
    *["-z", "max-page-size=16384"],  # Android 15 may use 16 kB pages
    *["-z", "now"],
]
_ELF_MACHINES = {ANDROID_ABI: 183, "aarch64": 183, "x86_64": 62}  # `e_machine`, by ABI


class AgentEngine(RemoteEngine):
    """Runs the makers' library, or the user's own copy of it, in our agent."""

    program = "agent"

    @property
    def _library(self) -> Library:
        return LIBRARIES[self.hardware.kind, self.runtime.name]

    def _find_runtime(self) -> str:
        if self.tools.runner:
            raise InputError(f"{self.runtime.name} needs no --runner on that device. Leave it out.")
        if not self.tools.runtime_lib:
            return self._library.version
        return fingerprint(self._library.own_copy(self.tools.runtime_lib, self.hardware.abi))

    def check(self, device: Device) -> None:
        abi = self.hardware.abi
        ours = ABIS[self.hardware.kind]
        own_library = self.tools.runtime_lib
        if self.tools.agent and own_library:  # They may be for any ABI that the device can run.
            return
        if abi not in ours:
            raise InputError(
                f"{device.name} runs {abi}, and our agent and libraries are for "
                f"{' and '.join(ours)}. Give builds for it as --agent and --runtime-lib."
            )
        if not own_library and self.runtime.name == "litert" and _is_older_arm(device):
            raise InputError(
                f"Google's LiteRT library for Linux needs ARMv8.2, and {device.name} has older "
                "cores. Use --runtime onnxruntime, or give your own build as --runtime-lib."
            )
        if own_library and _is_for_another_processor(self._library.own_copy(own_library, abi), abi):
            raise InputError(
                f"{device.name} runs {abi}, and {own_library} was built for another processor. "
                f"Give a build for {abi} as --runtime-lib."
            )

    def _start_in(self, folder: RemoteFolder, conditions: Conditions, mask: int) -> Timer:
        abi = self.hardware.abi
        own = self.tools.agent
        folder.install(read_program(Path(own), "--agent") if own else agent_binary(abi))
        library = folder.put("runtime.so", self._library.contents(self.tools.runtime_lib, abi))
        log = f"{folder.path}/log"
        is_gpu = self.backend.is_gpu_delegate
        runtime = f"litert-gpu-{conditions.precision}" if is_gpu else self.runtime.name
        arguments = f"{runtime} {library} {conditions.threads} {mask:x}"
        agent = folder.tracked(f"{folder.program} {arguments} 2>{log}")
        # The agent ends with its input, so the folder goes too if the link is lost.
        channel = folder.machine.link.open(
            f"trap 'rm -rf {folder.path}' EXIT; trap exit HUP PIPE; "
            "export ORT_DISABLE_TELEMETRY=1; "
            f'{agent}; echo "the agent exited with $?: $(tail -n 1 {log})"'
        )
        if is_gpu:
            return GpuWorker(channel, folder, partial(folder.read, log))
        return Worker(channel, folder, self.runtime.suffix)


def _is_older_arm(device: Device) -> bool:
    return isinstance(device, Board) and device.is_before_armv8_2


def _is_for_another_processor(library: bytes, abi: str) -> bool:
    machine = int.from_bytes(library[18:20], "little")
    return library.startswith(b"\x7fELF") and machine != _ELF_MACHINES[abi]


def agent_binary(abi: str) -> bytes:
    """Return the agent, which is cached by its sources, this file's flags and the compiler."""
    digest = hashlib.sha256(_compiler_version().encode())
    for path in [*sorted(SOURCE.glob("*.[ch]")), Path(__file__)]:
        digest.update(path.read_bytes())
    build = _build_for_android if abi == ANDROID_ABI else partial(_build_for_linux, abi)
    return home.cached(cache_kind(abi), f"agent-{digest.hexdigest()[:16]}", build)


def _compiler_version() -> str:
    try:
        return metadata.version("ziglang")
    except metadata.PackageNotFoundError:
        return ""  # The build then fails, and says what to install.


def _build_for_linux(abi: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lutnas-") as name:
        target = f"{abi}-linux-gnu.{_OLDEST_GLIBC}"
        sources = map(str, sorted(SOURCE.glob("*.c")))
        _zig(Path(name), "cc", "-target", target, "-O2", "-s", "-o", "agent", *sources, "-ldl")
        return Path(name, "agent").read_bytes()


def _build_for_android() -> bytes:
    text = "".join(path.read_text() for path in SOURCE.glob("*.[ch]"))
    imports = re.findall(r"^IMPORT .*?(\w+)\(", text, re.MULTILINE)
    stubs = {
        "libdl.so": [name for name in imports if name.startswith("dl")],
        "libc.so": [name for name in imports if not name.startswith("dl")],
    }
    with tempfile.TemporaryDirectory(prefix="lutnas-") as name:
        folder = Path(name)
        # The linker needs only the names. The phone supplies the real libraries.
        for library, functions in stubs.items():
            (folder / "stub.c").write_text("".join(f"void {f}(void) {{}}\n" for f in functions))
            _zig(folder, *_CLANG, "-w", "stub.c")
            _zig(folder, "ld.lld", "-shared", f"--soname={library}", "-o", library, "stub.o")
        sources = sorted(SOURCE.glob("*.c"))
        _zig(folder, *_CLANG, *map(str, sources))
        objects = [f"{source.stem}.o" for source in sources]
        _zig(folder, "ld.lld", *_PROGRAM, "-o", "agent", *objects, *stubs)
        return (folder / "agent").read_bytes()


def _zig(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "ziglang", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RunError(
            f"Cannot build the agent: {done.stderr.strip()[-400:]}. "
            "Run `pip install ziglang`, or give your own build as --agent."
        )
