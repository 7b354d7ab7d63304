"""The search command."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import lutnas
from lutnas._util.csv_rows import to_csv
from lutnas._util.files import safe_name
from lutnas._util.outputs import check_outputs, descriptor_of
from lutnas.cli.command import Outcome
from lutnas.cli.options import (
    Devices,
    Duration,
    Fps,
    Latencies,
    Macs,
    Margin,
    Memory,
    NoVerify,
    Params,
    Size,
    Statistic,
    Strangers,
    Text,
    Verbose,
    flag,
    option,
)
from lutnas.cli.summaries import of_winners
from lutnas.errors import InputError
from lutnas.progress import OnProgress

_HOW = "How to search"
_PARETO = "Write the latency-score front as CSV; - is standard output."
_SCORE = "zen, macs, agreement or accuracy. Default: agreement with --supernet."
_STRATEGY = "Solve exactly, or take the best of 20 random subnets as MatchNAS does."


def search(
    on_progress: OnProgress,
    device: Devices = None,
    latency: Latencies = None,
    macs: Macs = None,
    params: Params = None,
    memory: Memory = None,
    size: Size = None,
    out: Annotated[Text, option("DIR", "For the model. Default: best/DEVICE-BUDGET.")] = None,
    data: Annotated[Text, option("PATH", "Labelled images to test the exported file on.")] = None,
    strangers: Strangers = None,
    pareto: Annotated[Text, option("FILE", _PARETO)] = None,
    score: Annotated[
        Literal["zen", "macs", "agreement", "accuracy"] | None, option("NAME", _SCORE, _HOW)
    ] = None,
    strategy: Annotated[
        Literal["exact", "random"], option("exact|random", _STRATEGY, _HOW)
    ] = "exact",
    margin: Margin = None,
    statistic: Statistic = "median",
    fps: Fps = None,
    duration: Duration = None,
    seed: Annotated[int, option("N", "For --strategy random.", _HOW)] = 0,
    no_verify: NoVerify = False,
    no_finetune: Annotated[bool, flag("--no-finetune", "Ship the supernet's weights.")] = False,
    verbose: Verbose = False,
    **options: Any,
) -> Outcome:
    """Find the best network within a budget.

    lutnas search --device s23 --latency 20ms --supernet run/ --out best/
    """
    devices = device or []
    budgets = [budget for budget in (*(latency or ()), macs, params, memory, size) if budget]
    names = [_short_name(each) for each in devices]
    default_name = safe_name("-".join(names + budgets))
    folder = Path(out) if out else Path("best", default_name)
    options["on_progress"] = on_progress
    front_file = None
    if pareto is not None:
        if len(devices) != 1:
            raise InputError("--pareto gives one device's front. Give exactly one --device.")
        front_file = None if pareto == "-" else Path(pareto)
        if budgets and not front_file:
            raise InputError("Standard output shows the winner. Give --pareto a file's name.")
        if not budgets:
            # An option that has its default value counts as not given.
            of_winner = {
                "data": data,
                "strangers": strangers,
                "score": None if score == "zen" else score,
                "strategy": None if strategy == "exact" else strategy,
                "margin": margin,
                "statistic": None if statistic == "median" else statistic,
                "fps": fps,
                "duration": duration,
                "seed": seed or None,
                "no_verify": no_verify or None,
                "no_finetune": no_finetune or None,
                "out": out,
            }
            _refuse_without_budget(of_winner)
            return _front(devices[0], front_file, options)
    if front_file:
        check_outputs(front_file, folder / "result.json")
    result = lutnas.search(
        devices,
        latency,
        macs=macs,
        params=params,
        memory=memory,
        size=size,
        out=folder,
        score=score,
        data=data,
        strangers=strangers,
        strategy=strategy,
        statistic=statistic,
        fps=fps,
        duration=duration,
        margin=margin,
        verify=not no_verify,
        finetune=not no_finetune,
        seed=seed,
        **options,
    )
    after = _front(devices[0], front_file, options).show() if front_file else ""
    return Outcome(result, lambda: f"{of_winners.search(result, folder, verbose)}\n{after}")


def _short_name(device: str) -> str:
    """Return a device's name without a table's folder or a board's login.

    The name goes into the winner's folder, which a report shows.
    """
    return Path(device).stem if device.endswith(".jsonl") else re.sub(r"[^/]*@", "", device)


def _refuse_without_budget(of_winner: Mapping[str, object]) -> None:
    """Refuse any option that applies only to a winner, since no budget was given."""
    from lutnas.options import refuse_options

    cause = "With no budget there is no winner, only the exact front of the Zen-score."
    refuse_options(of_winner, of_winner, cause)


def _front(device: str, file: Path | None, options: dict[str, Any]) -> Outcome:
    """Compute the Pareto front, and write it to `file` or show it as CSV."""
    if file and descriptor_of(file) == 1:  # the file is standard output
        file = None
    points = lutnas.pareto(device, csv=file, **options)
    if file:
        return Outcome(points, lambda: f"Wrote the {len(points)} networks of the front to {file}.")
    return Outcome(points, lambda: to_csv([vars(point) for point in points]))
