"""Profiling several devices in one go."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from threading import Event, Lock
from typing import Unpack

from lutnas.api.options import Options, StrPath, listed
from lutnas.api.profiling import plan_table, run_profile
from lutnas.api.results import ProfileResult
from lutnas.api.scope import Scope
from lutnas.api.setups import select
from lutnas.errors import InputError, LutnasError, RunError
from lutnas.progress import OnProgress, Progress, ignore


def profile_all(
    devices: Sequence[StrPath],
    *,
    force: bool = False,
    quick: bool = False,
    blocks: int | None = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[ProfileResult]:
    """Phones side by side, then this computer. One failure does not stop the others."""
    devices = listed(devices)
    scope = Scope(force, quick, blocks)
    selections = [select(device, options) for device in devices]
    plans = [plan_table(selection, name=None) for selection in selections]
    hardware = [header.conditions.hardware for _, header in plans]
    if twice := [each for each in hardware if hardware.count(each) > 1]:
        raise InputError(f"{twice[0]} is given twice, and one table serves both. Leave one out.")
    stop, reporting = Event(), Lock()

    def run(index: int) -> ProfileResult:
        def report(progress: Progress) -> None:
            if stop.is_set():
                raise KeyboardInterrupt
            with reporting:
                on_progress(replace(progress, message=f"{devices[index]}: {progress.message}"))

        return run_profile(selections[index], *plans[index], scope, report)

    futures: dict[int, Future[ProfileResult]] = {}
    phones = [index for index, each in enumerate(hardware) if each.kind == "android"]
    turns = [phones, *([index] for index in range(len(devices)) if index not in phones)]
    with ThreadPoolExecutor(max(len(phones), 1)) as pool:
        try:
            for turn in turns:
                futures |= {index: pool.submit(run, index) for index in turn}
                while wait(futures.values(), timeout=0.5).not_done:
                    pass  # Windows cannot interrupt an endless wait
        finally:
            stop.set()  # after Ctrl-C, each ends at its next step and cleans up
    failures = [
        f"{devices[index]}: {error}"
        for index, future in futures.items()
        if isinstance(error := future.exception(), LutnasError)
    ]
    if failures:
        raise RunError("\n".join([*failures, "The tables of any other devices are complete."]))
    return [futures[index].result() for index in range(len(devices))]
