"""Choosing the sections of a report, drawing them, and writing the page and its plots."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

from lutnas._util.files import safe_name
from lutnas._util.outputs import write_outputs
from lutnas.errors import InputError
from lutnas.lut_data.records import BlockHeader
from lutnas.lut_data.searches import Search
from lutnas.lut_data.table import BlockTable
from lutnas.nas.runs.run import Run
from lutnas.options import StrPath, refuse_options
from lutnas.predictors.table import TablePredictor
from lutnas.progress import OnProgress, counter
from lutnas.report import sections
from lutnas.report.choice import choice_chart
from lutnas.report.figures import styled
from lutnas.report.models import model_section, models_to_show
from lutnas.report.page import Section, Verdict, page, without_places
from lutnas.report.verdict import mistakes_section, verdict
from lutnas.results import Report
from lutnas.spaces import Architecture
from lutnas.tables.collect import Source, gather, no_table
from lutnas.tables.query import TableQuery

Writer = Callable[[], Section]

MOST_SEARCHES = 12
_LABELS = {"runtime": "{}", "precision": "{}", "accelerator": "{}", "threads": "{} thr"}


@dataclass(frozen=True)
class Outline:
    """What a report will show, before anything is drawn."""

    writers: list[Writer]
    verdict: Verdict | None
    newest: tuple[str, Search] | None  # the newest search on its first device, with that label
    tables: list[str]
    notes: list[str]
    wants_photos: bool
    store_folder: Path


def outline_report(
    query: TableQuery, devices: Sequence[StrPath], all_tables: bool, arch: str | None, photos: bool
) -> Outline:
    """Choose the sections on each device, or with no device, on all the user's tables."""
    of_models: list[Writer] = []
    with_blocks = []
    for own in [query.on(device) for device in devices] or [query]:
        writers = _model_writers(own)
        of_models += writers
        # A device that has only models or operators to show needs no table of blocks.
        if own.name and (own.candidates() or not writers):
            with_blocks.append(own.name)
    sources: list[Source] = []
    notes: list[str] = []
    if with_blocks or not devices:
        sources, notes = gather(with_blocks, all_tables, query, _fitted)
    if not sources:
        if not query.run_folder and not of_models:
            raise no_table(query, notes)
        of_blocks = {"arch": arch, "classes": None if query.run_folder else query.classes}
        refuse_options(of_blocks, of_blocks, "No table of blocks fits, so no network is shown.")

    labelled = _by_label(sources)
    searches = _newest_searches(labelled, notes)
    newest = [(label, search) for label, search, _ in searches[0]] if searches else []
    tested = next((search.tested for _, search in newest if search.tested), None)
    writers = [
        *([partial(mistakes_section, tested, photos)] if tested else []),
        *(partial(sections.search_section, parts) for parts in searches),
        *of_models,
        *_comparison_writers({label: source.predictor for label, source in labelled.items()}),
        *(_table_writer(label, source, arch) for label, source in labelled.items()),
        *_run_writers(sources, query),
    ]
    tables = [str(source.table.header) for source in sources]
    answer = verdict(newest) if newest else None
    return Outline(
        writers, answer, next(iter(newest), None), tables, notes, photos, query.store.folder
    )


def draw_report(
    outline: Outline, out: Path, plots: Path | None, format: str, on_progress: OnProgress
) -> Report:
    """Draw the sections and write the files. A section that cannot be drawn is left out."""

    def shareable(notes: Iterable[str]) -> list[str]:
        return [without_places(note, outline.store_folder) for note in notes]

    notes = list(outline.notes)
    advance = counter(on_progress, "Drawing", len(outline.writers) + 1)
    written = []
    with styled():
        for write in outline.writers:
            try:
                section = write()
                written.append(replace(section, notes=shareable(section.notes)))
            except InputError as error:  # a run that was moved, say
                notes.append(f"Left out: {error}")
            advance()
        if not written:
            raise InputError("\n".join(["There is nothing to report.", *notes]))
        if outline.wants_photos and not any(section.photos for section in written):
            notes.append("There are no photos: this computer has none that the winner got wrong.")
        chart = choice_chart(*outline.newest) if outline.newest else None
        pictures = _plot_files(written, plots, format) if plots else {}
        if plots and chart:
            pictures[plots / f"{chart.name}.{format}"] = chart.as_file(format)
        html = page(written, shareable(notes), outline.verdict, chart)
    write_outputs({out: html, **pictures}, on_progress)
    return Report(path=out, plots=list(pictures), tables=outline.tables, notes=notes)


def _model_writers(query: TableQuery) -> list[Writer]:
    """Return a writer for each measured model and each table of operators that fits."""
    tables = query.fitting_operator_tables()
    return [
        *(partial(model_section, model) for model in models_to_show(query)),
        *(partial(sections.operator_table_section, entry.path) for entry in tables),
    ]


def _fitted(source: Source) -> Source:
    """Fit the source's predictor now, so that `gather` leaves out a table that has none."""
    _ = source.predictor
    return source


def _by_label(sources: Sequence[Source]) -> dict[str, Source]:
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


def _newest_searches(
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


def _table_writer(label: str, source: Source, arch: str | None) -> Writer:
    shown = Architecture.parse(arch, source.predictor.space) if arch else None
    if not (shown or source.searches):  # or else a winner's own time is shown, which matters more
        shown = Architecture.largest(source.domain.space, source.domain.resolution)
    return partial(sections.block_table_section, label, source.predictor, source.domain, shown)


def _comparison_writers(predictors: dict[str, TablePredictor]) -> list[Writer]:
    """Return a writer for each group of two or more tables that share a space and a resolution."""
    alike: dict[object, dict[str, TablePredictor]] = defaultdict(dict)
    for label, predictor in predictors.items():
        alike[predictor.space, predictor.resolution][label] = predictor
    return [partial(sections.comparison_section, each) for each in alike.values() if len(each) > 1]


def _run_writers(sources: Iterable[Source], query: TableQuery) -> list[Writer]:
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


def _plot_files(written: Iterable[Section], folder: Path, format: str) -> dict[Path, bytes]:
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
