"""Building the agent for Android and Linux, with the clang and lld in the ziglang package."""

import hashlib
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from lutnas._util import home
from lutnas.errors import RunError

ANDROID_ABI = "arm64-v8a"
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


def agent_binary(abi: str) -> bytes:
    recipe = [*sorted(SOURCE.glob("*.[ch]")), Path(__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in recipe)).hexdigest()
    build = _build_for_android if abi == ANDROID_ABI else partial(_build_for_linux, abi)
    return home.cached(cache_kind(abi), f"agent-{digest[:16]}", build)


def cache_kind(abi: str) -> str:
    return "android" if abi == ANDROID_ABI else f"linux-{abi}"


def _build_for_linux(abi: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lutnas-") as name:
        target, sources = f"{abi}-linux-gnu.{_OLDEST_GLIBC}", map(str, SOURCE.glob("*.c"))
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
