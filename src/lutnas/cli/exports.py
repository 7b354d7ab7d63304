"""Commands that move tables into and out of files."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument

import lutnas
from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import descriptor_of, write_outputs
from lutnas.cli.command import Outcome
from lutnas.cli.options import Text, Texts, device_option, flag, option
from lutnas.cli.summaries import of_tables
from lutnas.errors import InputError
from lutnas.progress import OnProgress

_Tables = Annotated[Texts, device_option("A table's name or path; repeat it. Default: all yours.")]
_All = Annotated[bool, flag("--all", "Every table of each --device, where it has several.")]
_ROWS = "blocks, networks, samples (timed calls), candidates of a search, or operators."
_PHOTOS = "Show your photos that the winner gets most wrong. Default: no photos."
_FILE = "Our CSV, Once-for-All's YAML or a folder of them, or a CSV of arch,latency_ms."


def export(
    on_progress: OnProgress,
    rows: Annotated[
        Literal["blocks", "networks", "samples", "candidates", "operators"], Argument(help=_ROWS)
    ] = "blocks",
    device: _Tables = None,
    all_tables: _All = False,
    csv: Annotated[Text, option("FILE", "The CSV file to write. Default: standard output.")] = None,
    yaml: Annotated[Text, option("FILE", "Write YAML in Once-for-All's format.")] = None,
    features: Annotated[bool, flag("--features", "Only CCDNAS's device features.")] = False,
    **options: Any,
) -> Outcome | None:
    """Write tables or searches as CSV.

    lutnas export --device cpu --csv cpu.csv
    """
    from lutnas.tables.export import KINDS

    prints_csv = csv == "-"
    if prints_csv or (csv and not yaml and descriptor_of(Path(csv)) == 1):
        csv = None  # the CSV goes to standard output
    if features:
        if yaml:
            raise InputError("--features are written as CSV. Leave out --yaml.")
        if not device or len(device) > 1 or all_tables or rows != "blocks":
            raise InputError(
                "--features are one table's blocks. Give one --device, and no other rows."
            )
        found = [vars(row) for row in lutnas.device_features(device[0], **options)]
        columns = None
        if csv:
            write_outputs({Path(csv): to_csv(found).encode()}, on_progress)
    else:
        options |= {"all_tables": all_tables, "on_progress": on_progress}
        found = lutnas.export(device, rows=rows, csv=csv, yaml=yaml, **options)
        columns = list(found[0]) if found else KINDS[rows].columns
        if "probe" in columns:
            rows = "operators"
    files = " and ".join(filter(None, [csv, yaml]))
    if files and not prints_csv:
        if any(descriptor_of(Path(each)) == 1 for each in (csv, yaml) if each):
            return None  # or the summary would end up in the file
        return Outcome(found, lambda: f"Wrote {len(found)} {rows} to {files}.")
    return Outcome(found, lambda: to_csv(found, columns), "utf-8")


def report(
    on_progress: OnProgress,
    device: _Tables = None,
    all_tables: _All = False,
    out: Annotated[str, option("FILE", "An HTML page.")] = "report.html",
    arch: Annotated[Text, option("TEXT", "The network to break down. Default: largest.")] = None,
    plots: Annotated[Text, option("DIR", "Also write each plot to this folder.")] = None,
    format: Annotated[
        Literal["png", "svg"] | None, option("png|svg", "The format for --plots. Default: png.")
    ] = None,
    photos: Annotated[bool, flag("--photos/--no-photos", _PHOTOS)] = False,
    **options: Any,
) -> Outcome:
    """Plot tables, searches and training.

    lutnas report --out report.html
    """
    options |= {"all_tables": all_tables, "photos": photos, "on_progress": on_progress}
    result = lutnas.write_report(device, out=out, arch=arch, plots=plots, format=format, **options)
    return Outcome(result, lambda: of_tables.report(result))


def import_(
    on_progress: OnProgress,
    file: Annotated[str, Argument(help=_FILE)],
    device: Annotated[str, option("NAME", "The new table's name.")],
    force: Annotated[bool, flag("--force", "Replace an earlier import.")] = False,
    **options: Any,
) -> Outcome:
    """Store latencies from a file.

    The options say what the file does not, such as its runtime.

    lutnas import 224_lookup_table.yaml --device note10
    """
    results = lutnas.import_table(file, device, force=force, **options)
    return Outcome(results, lambda: "\n\n".join(map(of_tables.imported, results)))
