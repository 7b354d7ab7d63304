"""The top of the report: should the newest winner ship, and what does it get wrong?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lutnas._util.home import cache_folder
from lutnas._util.units import latency, with_interval
from lutnas.lut_data.searches import Search, Tested
from lutnas.report.page import Line, Photo, Section, Verdict, jpeg_address
from lutnas.report.search_plots import confusion_matrix

_FEW_IMAGES = 100


def verdict(parts: Sequence[tuple[str, Search]]) -> Verdict:
    """Say whether a search's winner is ready to ship, given a label and record for each device."""
    _, first = parts[0]
    lines = [_latency(label, search) for label, search in parts]
    doubts = [f"it is not shown to meet its budget {each.what}" for each in lines if each.is_amiss]
    is_alike = len({search.accuracy for _, search in parts}) == 1
    shown = parts[:1] if is_alike else parts
    for label, search in shown:
        if search.accuracy is not None:
            what = "accuracy" if is_alike else f"accuracy for {label}"
            lines.append(_accuracy(what, search.accuracy, search))
    if first.accuracy is None:
        doubts.append("its weights are untrained or untested")
    elif first.accuracy_on != "test" or (
        first.tested and first.tested.independent_images < _FEW_IMAGES
    ):
        doubts.append("its accuracy needs more test images (--test in build, --data in search)")
    answer = f"Not yet: {', and '.join(doubts)}." if doubts else "Yes, if that accuracy serves."
    return Verdict(first.label, answer, [*lines, *_donor(parts)])


def mistakes_section(tested: Tested, with_photos: bool) -> Section:
    """Return the section with the confusion matrix and, if asked for, photos of mistakes."""
    photos = []
    mistakes = tested.mistakes if with_photos else ()
    for each in mistakes:
        with suppress(OSError):  # The photos are cached only on the computer that searched.
            data = (cache_folder("mistakes") / Path(each.photo).name).read_bytes()
            truth, guess = tested.classes[each.truth], tested.classes[each.guess]
            caption = f"{truth}, taken for {guess} ({each.probability:.0%})"
            photos.append(Photo(jpeg_address(data), caption))
    subtitle = f"The exported file on {tested.images:,} labelled images."
    if photos:
        subtitle += " The photos are its surest mistakes."
    return Section("Searches", "Its mistakes", subtitle, [confusion_matrix(tested)], photos=photos)


def _accuracy(what: str, accuracy: float, search: Search) -> Line:
    tested = search.tested
    count = f"{tested.images:,} " if tested and tested.images else ""
    figure = with_interval(accuracy, tested.independent_images if tested else None)
    return Line(what, figure, f"on {count}{search.accuracy_on} images")


def _latency(label: str, search: Search) -> Line:
    measured_ms = search.held_ms or search.winner.measured_ms
    budget_ms = search.budget_ms
    figure = latency(measured_ms or search.winner.predicted_ms)
    if budget_ms:
        figure += f" of {budget_ms:g} ms"
    how = f"measured, as {search.workload or 'the median'}" if measured_ms else "only predicted"
    is_amiss = bool(budget_ms and not (measured_ms and measured_ms <= budget_ms))
    return Line(f"on {label}", figure, how, is_amiss)


def _donor(parts: Sequence[tuple[str, Search]]) -> Iterator[Line]:
    """Yield a line about the uncut donor, if the winner came from one."""
    _, first = parts[0]
    donor = first.donor
    if not donor:
        return
    if donor.accuracy is None or not first.tested:
        is_winner = donor.arch == first.winner.arch
        yield Line("the whole donor", donor.name, "is the winner" if is_winner else "was rewritten")
        return
    times = (f"{latency(s.donor.predicted_ms)} on {label}" for label, s in parts if s.donor)
    figure = with_interval(donor.accuracy, first.tested.independent_images)
    yield Line("the whole donor", figure, f"{donor.name}, predicted at {', '.join(times)}")
