"""Write reference.md from the commands, calls and results themselves: make reference."""

import dataclasses
import inspect
from pathlib import Path

import typer

import lutnas
from lutnas.cli import build_app
from lutnas.cli.options import table_options

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

This page is generated from the code.

Every command takes `--json`, and then prints one JSON document with the fields of its call's
[result](#results), or `{"error": MESSAGE}`. Later releases may add fields, and rename none.
Errors, shares and accuracies are in percent. Progress goes to standard error, and no command
prompts.

| Exit status | Meaning | In Python |
|---|---|---|
| 0 | Done | |
| 1 | The device, the disk or the run failed. Finished work is kept | `RunError`, a `RuntimeError` |
| 2 | The input or the request is wrong, an impossible budget too | `InputError`, a `ValueError` |
| 3 | A gate was missed | A measurement's `missed`, a validation's `stale` |
| 130 | Ctrl-C | |

Both errors derive from `LutnasError`.
"""
CALLS = """## Calls

The names on this page are the public API, and every submodule is private. The library never prints
and never exits. Calls that end in `**options` take the table options as keywords, and `store`, the
folder of tables. `build` and `train` take their commands' other options too.

`on_progress` is called with a `Progress`: a `message`, a `fraction` from 0 to 1, and
`seconds_left`. With no `fraction`, the message is a remark to show once.

```python
import lutnas

table = lutnas.profile("cpu", space="mbv3-small", resolution=32, classes=10)
[fastest] = lutnas.predict("cpu", table.fastest_arch)
print(f"{fastest.latency_ms:.2f} ms, between {fastest.low_ms:.2f} and {fastest.high_ms:.2f}")

best = lutnas.search("cpu", latency=table.slowest_ms, space="mbv3-small", out="untrained")
print(best.arch, best.devices[0].held_ms)
```
"""


def row(*cells):
    return "| " + " | ".join(" ".join(each.split()).replace("|", "\\|") for each in cells) + " |"


def table(heads, rows):
    return "\n".join([row(*heads), "|" + "---|" * len(heads), *(row(*each) for each in rows)])


def spelled(parameter):
    if parameter.param_type_name == "argument":
        return f"`{parameter.name.upper()}`"
    value = "" if parameter.is_flag else f" {parameter.metavar}"
    return f"`{'/'.join([*parameter.opts, *parameter.secondary_opts])}{value}`"


def commands():
    """Return a section for each command. An option that several share is described once."""
    names = list(typer.main.get_command(build_app([])).commands)
    found = typer.main.get_command(build_app(names)).commands
    of_tables = inspect.signature(table_options).parameters
    shared = [each for each in found["profile"].params if each.name in of_tables]
    shared_rows = [(spelled(each), each.help or "") for each in shared]
    described = set(shared_rows)
    sections = []
    for name, command in found.items():
        own = [each for each in command.params if each.name != "as_json"]
        rows = [(spelled(each), each.help or "") for each in own if not each.hidden]
        again = [each[0] for each in rows if each in described and each not in shared_rows]
        if set(shared_rows) <= set(rows):
            again.append("the [table options](#table-options)")
        else:
            again += [each[0] for each in rows if each in shared_rows]
        new = [each for each in rows if each not in described]
        described.update(new)
        parts = [f"### `lutnas {name}`", " ".join(command.help.split())]
        parts += [table(["Takes", "Meaning"], new)] if new else []
        parts += [f"As above: {', '.join(again)}."] if again else []
        sections.append("\n\n".join(parts))
    options = table(["Option", "Meaning"], shared_rows)
    return ["## Table options", options, "## Commands", *sections]


def calls():
    sections = []
    for name in filter(str.islower, lutnas.__all__):
        call = getattr(lutnas, name)
        signature = inspect.signature(call)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        words = str(inspect.Signature([each.replace(default=each.empty) for each in bare]))
        annotation = inspect.formatannotation(signature.return_annotation)
        returns = annotation.replace("lutnas.results.", "").strip("'")
        sections.append(f"### `{name}`\n\n`{name}{words} -> {returns}`\n\n{inspect.getdoc(call)}")
    return sections


def fields_of(kind):
    """List a result's fields. Those that it shares with a public parent are not repeated."""
    names = [each.name for each in dataclasses.fields(kind)]
    [parent] = kind.__bases__
    if parent.__name__ not in lutnas.__all__:
        return ", ".join(f"`{name}`" for name in names)
    own = names[len(dataclasses.fields(parent)) :]
    return ", ".join([f"Those of `{parent.__name__}`", *(f"`{name}`" for name in own)])


def results():
    kinds = filter(dataclasses.is_dataclass, (getattr(lutnas, name) for name in lutnas.__all__))
    rows = [(f"`{kind.__name__}`", fields_of(kind)) for kind in kinds]
    note = "Results are frozen dataclasses, which you read and do not make. `help` explains each."
    return ["## Results", note, table(["Result", "Fields"], rows)]


def page():
    parts = [INTRODUCTION, *commands(), CALLS, *calls(), *results()]
    return "\n\n".join(each.strip() for each in parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
