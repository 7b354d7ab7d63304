"""Commands that make, use and check latency tables."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument

import lutnas
from lutnas._util.files import decode, read_text
from lutnas.cli.command import Outcome
from lutnas.cli.options import (
    DEVICE,
    Device,
    Duration,
    Fps,
    Memory,
    Number,
    OperatorsCsv,
    Shape,
    Size,
    Statistic,
    Text,
    Texts,
    Verbose,
    device_option,
    flag,
    option,
)
from lutnas.cli.summaries import of_tables, of_timings
from lutnas.errors import InputError
from lutnas.progress import OnProgress

_VALUES = "An input's real values: numbers, or a .npy or .npz file. Repeat it."
Values = Annotated[Texts, option("NAME=VALUES", _VALUES, "Model files")]
Signature = Annotated[
    Text, option("NAME", "A LiteRT file's signature. Default: serving_default.", "Model files")
]


def devices(on_progress: OnProgress) -> Outcome:
    """List attached devices and stored tables.

    lutnas devices
    """
    inventory = lutnas.list_devices()
    return Outcome(inventory, lambda: of_tables.inventory(inventory))


def tables(
    on_progress: OnProgress,
    action: Annotated[Texts, Argument(help="Nothing, rename OLD NEW, or remove NAME.")] = None,
    **options: Any,
) -> Outcome:
    """List stored tables, or rename one, or set one aside.

    lutnas tables rename cpu laptop --runtime litert
    """
    from lutnas.tables import manage

    given = cast(Any, options)
    match action:
        case ["rename", old, new]:
            manage.rename_table(old, new, given, on_progress)
        case ["remove", name]:
            manage.remove_table(name, given, on_progress)
        case [_, *_]:
            raise InputError("Use `tables`, `tables rename OLD NEW` or `tables remove NAME`.")
    found = manage.list_tables({} if action else given, on_progress)
    return Outcome(found, lambda: of_tables.tables(found))


def doctor(
    on_progress: OnProgress,
    device: Annotated[Text, device_option(f"{DEVICE} Default: cpu.")] = None,
    **options: Any,
) -> Outcome:
    """Check all that a profile needs. Exits with 1 if a check fails.

    lutnas doctor --device s23
    """
    checks = lutnas.doctor(device, on_progress=on_progress, **options)
    has_failed = not all(check.ok for check in checks)
    return Outcome(checks, lambda: of_tables.diagnosis(checks), status=int(has_failed))


def profile(
    on_progress: OnProgress,
    device: Annotated[list[str], device_option(f"{DEVICE} Repeat it for several.")],
    name: Annotated[Text, option("TEXT", "Store the table under this name.")] = None,
    quick: Annotated[bool, flag("--quick", "Time only 20 whole networks.")] = False,
    blocks: Annotated[Number, option("N", "Time only N blocks. Default: all, up to 500.")] = None,
    force: Annotated[bool, flag("--force", "Start again. The old table stays until then.")] = False,
    operators: Annotated[
        bool, flag("--operators", "Time operators, to predict any model file.")
    ] = False,
    verbose: Verbose = False,
    **options: Any,
) -> Outcome:
    """Build or resume a device's table.

    lutnas profile --device s23
    """
    options |= {"force": force, "quick": quick, "blocks": blocks, "on_progress": on_progress}
    options["operators"] = operators
    if len(device) == 1:
        result = lutnas.profile(device[0], name=name, **options)
        return Outcome(result, lambda: of_tables.profile(result, verbose))
    if name is not None:
        raise InputError("--name names one table. Profile each device by itself to name them.")
    results = lutnas.profile_all(device, **options)
    summaries = (of_tables.profile(each, verbose) for each in results)
    return Outcome(results, lambda: "\n\n".join(summaries))


def predict(
    on_progress: OnProgress,
    device: Annotated[list[str], device_option(f"{DEVICE} Repeat it to compare several.")],
    arch: Annotated[Texts, Argument(help="Architecture strings, or ONNX and LiteRT files.")] = None,
    archs: Annotated[Text, option("FILE", "One architecture a line; - is stdin.")] = None,
    breakdown: Annotated[
        bool, flag("--breakdown", "Show each block's or operator's cost.")
    ] = False,
    shape: Shape = None,
    input: Values = None,
    signature: Signature = None,
    csv: OperatorsCsv = None,
    verbose: Verbose = False,
    **options: Any,
) -> Outcome:
    """Predict latencies, with a 90% interval.

    lutnas predict --device cpu mbv3-small/r224/w1/k3e3-k5e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4
    """
    from lutnas.spaces.space import listed_architectures

    lines = {}
    if archs is not None:
        text = decode(sys.stdin.buffer.read()) if archs == "-" else read_text(Path(archs))
        lines = listed_architectures(text)
    if not lines and not arch:
        raise InputError(
            "There is no architecture to predict. Give one, a model file, or a list as --archs."
        )
    line = None  # the line of --archs that is being predicted, for an error to name

    def architectures() -> Iterator[str]:
        nonlocal line
        yield from arch or ()
        for line in lines:
            yield lines[line]
        line = None

    try:
        results = lutnas.predict(
            device,
            architectures(),
            breakdown=breakdown,
            shape=shape,
            input=input,
            signature=signature,
            csv=csv,
            on_progress=on_progress,
            **options,
        )
    except InputError as error:
        raise InputError(f"{archs}, line {line}: {error}" if line else error) from None
    return Outcome(results, lambda: of_timings.predictions(results, len(device), verbose))


def measure(
    on_progress: OnProgress,
    device: Device,
    models: Annotated[list[str], Argument(help="Architecture strings or model files.")],
    latency: Annotated[Text, option("TIME", "The latency budget, such as 20ms.")] = None,
    memory: Memory = None,
    size: Size = None,
    statistic: Statistic = "median",
    fps: Fps = None,
    duration: Duration = None,
    shape: Shape = None,
    input: Values = None,
    signature: Signature = None,
    breakdown: Annotated[
        bool, flag("--breakdown", "Time each operator too.", "Model files")
    ] = False,
    csv: OperatorsCsv = None,
    verbose: Verbose = False,
    **options: Any,
) -> Outcome:
    """Time whole networks on the device. Exits with 3 if one misses a budget.

    lutnas measure --device cpu best/model.onnx --latency 20ms --fps 30
    """
    options |= {"latency": latency, "memory": memory, "size": size}
    options |= {"statistic": statistic, "fps": fps, "duration": duration}
    options |= {"shape": shape, "input": input, "signature": signature}
    options |= {"breakdown": breakdown, "csv": csv}
    results = lutnas.measure(device, models, on_progress=on_progress, **options)
    missed = [f"{each.arch or each.file}: {miss}" for each in results for miss in each.missed]
    has_budget = bool(latency or memory or size)
    over_time = bool(fps or duration)
    show = partial(of_timings.measurements, results, has_budget, over_time, verbose)
    return Outcome(results, show, missed=missed)


def validate(
    on_progress: OnProgress,
    device: Device,
    networks: Annotated[int, option("N", "How many to time.")] = 30,
    strict: Annotated[bool, flag("--strict", "Exit with 3 if the table is stale.")] = False,
    verbose: Verbose = False,
    **options: Any,
) -> Outcome:
    """Check a table against fresh networks.

    lutnas validate --device cpu --networks 50
    """
    result = lutnas.validate(device, networks=networks, on_progress=on_progress, **options)
    missed = result.notes[:1] if strict and result.stale else []
    return Outcome(result, lambda: of_tables.validation(result, verbose), missed=missed)
