"""Timing the operators of a user's model that a table lacks, each cut out and run alone."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

from lutnas import devices
from lutnas.errors import InputError, LutnasError
from lutnas.graph.operator import Operator
from lutnas.graph.probes import PROBES, plan_probes
from lutnas.lut_data import journal
from lutnas.lut_data.records import Cutout, OperatorHeader
from lutnas.lut_data.store import Entry
from lutnas.lut_data.summary import summarise
from lutnas.predictors.operators.predictor import Known, OperatorFit, cutout_key, identity
from lutnas.profiler.bench import ModelError, Setup, Subject, open_bench
from lutnas.profiler.engine import ModelFile, timeout_s
from lutnas.profiler.fill import probe_subject
from lutnas.profiler.rounds import Rounds
from lutnas.progress import Meter, OnProgress, Progress
from lutnas.runtimes.model_files import FedFile
from lutnas.runtimes.tracing import TracedPiece, cut_file
from lutnas.tables.attach import new_setup
from lutnas.tables.ensure import exact_setup
from lutnas.tables.lookup import OperatorQuery

_MOST_PIECES = 200
_LEAST_OWN_SHARE = 0.1  # of a piece's time, however dear its call is thought to be


def known_times(
    file: FedFile,
    operators: Sequence[Operator],
    entry: Entry[OperatorHeader],
    fit: OperatorFit,
    query: OperatorQuery,
    on_progress: OnProgress,
) -> dict[Operator, Known]:
    """Return a time for each operator that the fit cannot predict, by its identity.

    Those that the table has no cutout of are timed on the device, and added to it. If the device
    is away, they are timed on this computer, and scaled.
    """
    lacking = {identity(op): op for op in operators if fit.lacks(op)}
    if not lacking:
        return {}
    digest = file.digest
    _, cutouts = journal.split_cutouts(entry.path, entry.path.read_bytes())
    stored = {each.model: each.ms for each in cutouts}
    known = {}
    wanted = []
    for same, op in lacking.items():
        if ms := stored.get(cutout_key(op, digest)):
            known[same] = Known(ms, is_scaled=False)
        else:
            wanted.append(op)
    if not (wanted and _takes_its_real_path(file)):
        return known
    wanted = sorted(wanted, key=fit.costs.guess_ms, reverse=True)[:_MOST_PIECES]
    try:
        setup, is_own = _setup(entry.header, query)
        if not is_own:  # for a layer with MACs, the device's other kernels are the better guide
            wanted = [op for op in wanted if not (op.macs and fit.costs.covers(op))]
        times = _timed(_pieces(file, entry.header, wanted), entry.header, fit, setup, on_progress)
    except LutnasError as error:  # a prediction with a guess is still of use
        on_progress(Progress(f"The operators that the table lacks could not be timed. {error}"))
        return known
    if is_own:
        new = [Cutout(cutout_key(op, digest), op.unnamed, ms) for op, ms in times.items()]
        with suppress(LutnasError), query.store.writing(setup.device.hardware):  # it is a cache
            journal.append(entry.path, new)
    return known | {identity(op): Known(ms, is_scaled=not is_own) for op, ms in times.items()}


def _takes_its_real_path(file: FedFile) -> bool:
    """Return whether no made-up value decides a branch, or the turns of a loop."""
    with suppress(InputError):
        file.check_path()
        return True
    return False


def _setup(header: OperatorHeader, query: OperatorQuery) -> tuple[Setup, bool]:
    """Return the table's own setup and True, or else one like it on this computer and False."""
    own, _ = exact_setup(header, query)
    if own and not own.engine.launches_each_visit:  # a maker's runner takes no values
        return own, True
    threads = min(header.conditions.threads, os.cpu_count() or 1)
    conditions = {"runtime": header.conditions.runtime, "threads": threads}
    here = replace(query.on(devices.attached()[0].name), conditions=conditions, only_on=None)
    return new_setup(here), False


def _pieces(
    file: FedFile, header: OperatorHeader, wanted: Sequence[Operator]
) -> dict[Operator, TracedPiece]:
    pieces = cut_file(file, header.is_blocked, wanted, timeout_s()) if wanted else []
    return {op: piece for op, piece in zip(wanted, pieces, strict=True) if piece}


def _timed(
    pieces: Mapping[Operator, TracedPiece],
    header: OperatorHeader,
    fit: OperatorFit,
    setup: Setup,
    on_progress: OnProgress,
) -> dict[Operator, float]:
    """Return each operator's time at the table's pace, which some of its probes give."""
    if not pieces:
        return {}
    probes = [probe for probe in plan_probes(PROBES) if probe.key in fit.yardsticks]
    if not probes:
        raise InputError(f"The table {header.name} has no probes to compare them with.")
    yardsticks = [probe_subject(probe, header.conditions) for probe in probes]
    subjects: dict[Operator, Subject] = {}
    with open_bench(setup, on_progress) as bench:
        for number, (op, (piece, _)) in enumerate(pieces.items()):
            model = ModelFile("probe", piece.feeds[0].shape, *piece)
            subject = Subject(f"{op.kind} {number}", "probe", model)
            try:
                bench.load(subject)
                subjects[op] = subject
            except ModelError:  # the device's build of the runtime may lack it
                bench.keep_only(list(subjects.values()))
        if not subjects:
            return {}
        rounds = Rounds(bench, list(subjects.values()), yardsticks, Meter(on_progress), share=1)
        summary = summarise([visit for visits in rounds.run(sitting=0) for visit in visits])
    scale = median(fit.yardsticks[each.key] / summary[each.key] for each in yardsticks)
    times = {}
    for op, subject in subjects.items():
        ms = scale * summary[subject.key]
        overheads = [each for each in pieces[op].operators if each.kind != op.kind]
        times[op] = max(ms - sum(fit.costs.each_ms(overheads)), _LEAST_OWN_SHARE * ms)
    return times
