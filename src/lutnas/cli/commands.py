"""Each command calls the API, and returns its result and a way to show it."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import lutnas
from lutnas.api.results import to_json
from lutnas.cli import completion, text
from lutnas.cli.status import StatusLine
from lutnas.errors import InputError
from lutnas.files import check_writable, decode, read_text, safe_name, write_whole
from lutnas.progress import OnProgress
from lutnas.spaces.architecture import listed_architectures
from lutnas.tidy import to_csv

Outcome = tuple[object, Callable[[], str]]


def run(arguments: Namespace) -> None:
    with StatusLine(sys.stderr) as status:
        result, show = _COMMANDS[arguments.command](arguments, status)
    if arguments.command in ("train", "customize") and int(os.environ.get("RANK", 0)):
        return  # under torchrun, the first process speaks for all
    if arguments.json:
        is_long = isinstance(result, list) and len(result) > 1000  # indenting is ten times slower
        print(to_json(result, indent=None if is_long else 2))
    else:
        if isinstance(sys.stdout, TextIOWrapper):  # Windows would redirect CSV in its code page
            encoding = "utf-8" if arguments.command == "export" else None
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        print(show().rstrip("\n"))


def _options(arguments: Namespace) -> dict[str, Any]:
    from lutnas.api.options import Options

    return {key: value for key, value in vars(arguments).items() if key in Options.__annotations__}


def _demo(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    from lutnas.api.demo import demo

    folder = Path(arguments.out)
    result = demo(folder, arguments.space, arguments.resolution, arguments.steps, on_progress)
    return result, lambda: "\n\n".join(
        [
            text.training(result.training),
            text.profile(result.profile),
            text.search(result.search, result.model_folder),
            f"The table is exported to {result.csv}. For the plots, open {result.report}.",
        ]
    )


def _devices(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    inventory = lutnas.list_devices()
    return inventory, lambda: text.inventory(inventory)


def _profile(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    common = {key: getattr(arguments, key) for key in ("force", "quick", "blocks")}
    common |= {"on_progress": on_progress, **_options(arguments)}
    if len(arguments.device) == 1:
        result = lutnas.profile(arguments.device[0], name=arguments.name, **common)
        return result, lambda: text.profile(result)
    if arguments.name is not None:
        raise InputError("--name names one table. Profile each device by itself to name them.")
    results = lutnas.profile_all(arguments.device, **common)
    return results, lambda: "\n\n".join(map(text.profile, results))


def _predict(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    lines = {}
    if arguments.archs == "-":
        lines = listed_architectures(decode(sys.stdin.buffer.read()))
    elif arguments.archs is not None:
        lines = listed_architectures(read_text(Path(arguments.archs)))
    if not lines and not arguments.arch:
        raise InputError("There is no architecture to predict. Give one, or a file as --archs.")
    line = None

    def archs() -> Iterator[str]:
        nonlocal line
        yield from arguments.arch
        for line in lines:
            yield lines[line]

    try:
        results = lutnas.predict(
            arguments.device, archs(), breakdown=arguments.breakdown, **_options(arguments)
        )
    except InputError as error:
        raise InputError(f"{arguments.archs}, line {line}: {error}" if line else error) from None
    return results, lambda: text.predictions(results)


def _measure(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    results = lutnas.measure(
        arguments.device, arguments.models, on_progress=on_progress, **_options(arguments)
    )
    return results, lambda: text.measurements(results)


def _validate(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    result = lutnas.validate(
        arguments.device,
        networks=arguments.networks,
        on_progress=on_progress,
        **_options(arguments),
    )
    return result, lambda: text.validation(result)


def _search(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    latencies = [" ".join(words) for words in arguments.latency]
    budgets = [budget for budget in (*latencies, arguments.macs, arguments.params) if budget]
    names = [Path(d).stem if d.endswith(".jsonl") else d for d in arguments.device]
    out = Path(arguments.out or Path("best", safe_name("-".join([*names, *budgets]))))
    front_file = None
    if arguments.pareto is not None:
        if len(arguments.device) != 1:
            raise InputError("--pareto gives one device's front. Give exactly one --device.")
        if arguments.pareto not in ("", "-"):
            front_file = Path(arguments.pareto)
        elif budgets or arguments.out:
            front_file = out / "pareto.csv"
        if not budgets:
            return _front(arguments, front_file, on_progress)
    if front_file:
        check_writable(front_file)
    result = lutnas.search(
        arguments.device,
        latencies,
        macs=arguments.macs,
        params=arguments.params,
        out=out,
        score=arguments.score,
        data=arguments.data,
        strategy=arguments.strategy,
        statistic=arguments.statistic,
        verify=not arguments.no_verify,
        seed=arguments.seed,
        on_progress=on_progress,
        **_options(arguments),
    )
    after = _front(arguments, front_file, on_progress)[1]() if front_file else ""
    return result, lambda: f"{text.search(result, out)}\n{after}"


def _front(arguments: Namespace, file: Path | None, on_progress: OnProgress) -> Outcome:
    [device] = arguments.device
    points = lutnas.pareto(device, csv=file, on_progress=on_progress, **_options(arguments))
    if file:
        return points, lambda: f"Wrote the {len(points)} networks of the front to {file}."
    return points, lambda: to_csv([vars(point) for point in points])


def _export(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    from lutnas.api.rows import KINDS

    file = None if arguments.csv == "-" else arguments.csv
    if arguments.features:
        return _features(arguments, file)
    rows = lutnas.export(
        arguments.device,
        rows=arguments.rows,
        all_tables=arguments.all,
        csv=file,
        yaml=arguments.yaml,
        on_progress=on_progress,
        **_options(arguments),
    )
    if files := " and ".join(filter(None, [file, arguments.yaml])):
        return rows, lambda: f"Wrote {len(rows)} {arguments.rows} to {files}."
    return rows, lambda: to_csv(rows, KINDS[arguments.rows].columns)


def _features(arguments: Namespace, file: str | None) -> Outcome:
    if arguments.yaml:
        raise InputError("--features are written as CSV. Leave out --yaml.")
    if len(arguments.device or []) != 1 or arguments.all or arguments.rows != "blocks":
        raise InputError("--features are one table's blocks. Give one --device, and no other rows.")
    rows = list(map(vars, lutnas.device_features(arguments.device[0], **_options(arguments))))
    if file:
        check_writable(Path(file))
        write_whole({Path(file): to_csv(rows).encode()})
    return rows, lambda: f"Wrote {len(rows)} blocks to {file}." if file else to_csv(rows)


def _report(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    result = lutnas.write_report(
        arguments.device,
        out=arguments.out,
        all_tables=arguments.all,
        arch=arguments.arch,
        plots=arguments.plots,
        format=arguments.format,
        on_progress=on_progress,
        **_options(arguments),
    )
    return result, lambda: text.report(result)


def _import(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    results = lutnas.import_table(
        arguments.file, arguments.device, force=arguments.force, **_options(arguments)
    )
    return results, lambda: "\n\n".join(map(text.imported, results))


def _train(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    given = {key: value for key, value in vars(arguments).items() if key not in ("command", "json")}
    result = lutnas.train(on_progress=on_progress, **given)
    return result, lambda: text.training(result)


def _evaluate(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    results = lutnas.evaluate(
        arguments.run, arguments.data, arguments.arch, on_progress=on_progress
    )
    return results, lambda: text.evaluations(results)


def _customize(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    from lutnas.api.customizing import customize_by_folder

    fleet, out = Path(arguments.fleet), Path(arguments.out)
    results = customize_by_folder(fleet, out, not arguments.no_verify, None, on_progress)
    return [*results.values()], lambda: "\n\n".join(map(text.search, results.values(), results))


def _completion(arguments: Namespace, on_progress: OnProgress) -> Outcome:
    script = completion.script(arguments.shell)
    return {"script": script}, lambda: script


_COMMANDS = {
    "demo": _demo,
    "devices": _devices,
    "profile": _profile,
    "predict": _predict,
    "measure": _measure,
    "validate": _validate,
    "search": _search,
    "export": _export,
    "report": _report,
    "import": _import,
    "train": _train,
    "evaluate": _evaluate,
    "customize": _customize,
    "completion": _completion,
}
