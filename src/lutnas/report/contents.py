"""Choosing the sections of a report, and naming its tables and plots."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

from lutnas._util.files import safe_name
from lutnas.errors import InputError
from lutnas.lut_data.records import BlockHeader
from lutnas.lut_data.searches import Search
from lutnas.lut_data.table import BlockTable
from lutnas.nas.matchnas.run import Run
from lutnas.predictors.table import TablePredictor
from lutnas.report import sections
from lutnas.report.page import Section
from lutnas.spaces import Architecture
from lutnas.tables.collect import Source
from lutnas.tables.query import TableQuery

Writer = Callable[[], Section]

MOST_SEARCHES = 12
_LABELS = {"runtime": "{}", "precision": "{}", "accelerator": "{}", "threads": "{} thr"}


def by_label(sources: Sequence[Source]) -> dict[str, Source]:
    """Return the sources by label: the table's name, plus whatever tells namesakes apart."""

    def traits(header: BlockHeader) -> list[str]:
        settings = header.conditions.settings.items()
        return [
            *(_LABELS.get(name, f"{name} {{}}").format(value) for name, value in settings),
            header.space.name,
            f"{header.resolution} px",
            "imported" if header.imported else "measured",
        ]

    by_name = defaultdict(list)
    for source in sources:
        by_name[source.table.header.name].append(source)
    labelled = {}
    seen = Counter[str]()
    for name, namesakes in by_name.items():
        rows = [traits(source.table.header) for source in namesakes]
        differs = [len(set(column)) > 1 for column in zip(*rows, strict=True)]
        for source, row in zip(namesakes, rows, strict=True):
            label = " ".join([name, *compress(row, differs)])
            seen[label] += 1
            if seen[label] > 1:
                label = f"{label} ({seen[label]})"
            labelled[label] = source
    return labelled


def newest_searches(
    labelled: dict[str, Source], notes: list[str]
) -> list[list[tuple[str, Search, BlockTable]]]:
    """Return the newest searches, each as a list with an entry for each of its devices.

    If older searches are left out, a note is appended to `notes`.
    """
    by_folder: dict[tuple[str, str], list[tuple[str, Search, BlockTable]]] = defaultdict(list)
    for label, source in labelled.items():
        for search in source.searches:
            by_folder[search.created, search.out].append((label, search, source.table))
    if len(by_folder) > MOST_SEARCHES:
        notes.append(f"Only the newest {MOST_SEARCHES} of {len(by_folder)} searches are shown.")
    newest = sorted(by_folder, reverse=True)[:MOST_SEARCHES]
    return [by_folder[key] for key in newest]


def table_writer(label: str, source: Source, arch: str | None) -> Writer:
    shown = Architecture.parse(arch, source.predictor.space) if arch else None
    return partial(sections.table_section, label, source.predictor, source.domain, shown)


def comparison_writers(predictors: dict[str, TablePredictor]) -> list[Writer]:
    """Return a writer for each group of two or more tables that share a space and a resolution."""
    alike: dict[object, dict[str, TablePredictor]] = defaultdict(dict)
    for label, predictor in predictors.items():
        alike[predictor.space, predictor.resolution][label] = predictor
    return [partial(sections.comparison_section, each) for each in alike.values() if len(each) > 1]


def run_writers(sources: Iterable[Source], query: TableQuery) -> list[Writer]:
    """Return a writer for each training run that the query or a search refers to."""
    store = query.store.folder
    folders = [Path(query.run_folder)] if query.run_folder else []
    folders += [store / s.run for source in sources for s in source.searches if s.run]
    unique = dict.fromkeys(folder.resolve() for folder in folders)
    return [partial(_run_section, folder) for folder in unique]


def _run_section(folder: Path) -> Section:
    if not folder.exists():
        raise InputError(f"the run {folder.name} has moved. Give its folder as --supernet.")
    try:
        return sections.run_section(Run.read(folder))
    except InputError as error:  # the page may be shared, so it names no place on this computer
        raise InputError(str(error).replace(str(folder), folder.name)) from None


def plot_files(written: Iterable[Section], folder: Path, format: str) -> dict[Path, bytes]:
    """Return the contents of a file for each plot, by a unique path in `folder`."""
    pictures = {}
    seen = Counter[str]()
    for section in written:
        for plot in section.plots:
            stem = f"{safe_name(section.title)}_{plot.name}".lower()
            seen[stem] += 1
            name = f"{stem}-{seen[stem]}" if seen[stem] > 1 else stem
            pictures[folder / f"{name}.{format}"] = plot.as_file(format)
    return pictures
