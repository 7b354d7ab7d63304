"""Whatever we parse either comes back as it was written, or is refused clearly."""

import csv
import io
import math
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from standins import CHAIN, TINY, TINY_ARCH

from lutnas import InputError
from lutnas._util import units
from lutnas.devices.adb import parse_devices
from lutnas.images.records import read_records
from lutnas.lut_data.importers import ofa
from lutnas.lut_data.importers.sheets import Sheet
from lutnas.pipeline.fleets.fleet_file import read_fleet
from lutnas.spaces import Architecture, load_space

quickly = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
POSITIVE = st.floats(1e-3, 3e3)
FLEET = "steps = 5\n[[sites]]\nname = 'a'\ndevice = 'cpu'\nlatency = 3\ndata = 'photos'\n"
SCRAPS = st.one_of(
    st.text(max_size=4), st.sampled_from(["-1", "0", "[]", "'x'", "1e99", "\n", "nan"])
)


@st.composite
def mangled(draw, text):
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(SCRAPS) + text[start + draw(st.integers(0, 6)) :]


@pytest.mark.parametrize(
    ("parse", "unit", "factor"),
    [(units.milliseconds, "s", 1e3), (units.megabytes, "kB", 1e-3), (units.seconds, "ms", 1e-3)],
)
@quickly
@given(number=POSITIVE, gap=st.sampled_from(["", " "]), rubbish=st.text())
def test_units(parse, unit, factor, number, gap, rubbish):
    assert parse(repr(number)) == number
    assert parse(f"{number!r}{gap}{unit}") == pytest.approx(number * factor)
    with suppress(InputError):
        assert 0 < parse(rubbish) < math.inf


@quickly
@given(mangled(TINY_ARCH))
def test_architecture_strings(text):
    try:
        arch = Architecture.parse(text, space := load_space(TINY))
    except InputError:
        return
    assert Architecture.parse(str(arch), space) == arch


@quickly
@given(st.one_of(mangled(TINY.read_text()), mangled(CHAIN.read_text())))
def test_space_files(text):
    Path("space.toml").write_text(text, encoding="utf-8")
    with suppress(InputError):
        assert load_space("space.toml").blocks(32, 10)


@quickly
@given(mangled(FLEET))
def test_fleet_files(text):
    Path("fleet.toml").write_text(text, encoding="utf-8")
    with suppress(InputError):
        assert all(
            site.budget_ms > 0
            for site in read_fleet(Path("fleet.toml"), Path("out"), "sampled").sites
        )


@quickly
@given(
    st.lists(
        st.from_regex(r"[a-zé][a-zé ,;\"']{0,6}[a-z]", fullmatch=True), min_size=1, max_size=5
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_sheets_of_labels(labels, delimiter, encoding):
    rows = [{"file": f"{number}.jpg", "label": label} for number, label in enumerate(labels)]
    writer = csv.DictWriter(text := io.StringIO(), ["file", "label"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    names = {row["file"] for row in rows}
    assert (
        read_records(
            "a.csv", text.getvalue().encode(encoding), names.__contains__, {*rows[0]}.__contains__
        )
        == rows
    )


@quickly
@given(st.lists(POSITIVE, min_size=1, max_size=5), st.sampled_from([",.", ";,", "\t."]))
def test_sheets_of_latencies(times, marks):
    cells = [f"{ms:.4f}".replace(".", marks[1]) for ms in times]
    text = "".join(
        f"{a}{marks[0]}{b}\n" for a, b in [("arch", "latency_ms"), *(("x", c) for c in cells)]
    )
    sheet = Sheet.parse(text, Path("a.csv"), ["arch"], "latency_ms")
    assert sheet.positive_numbers("latency_ms") == pytest.approx(times, abs=1e-4)


@quickly
@given(POSITIVE, st.data())
def test_once_for_alls_tables(ms, data):
    blocks = load_space(TINY).blocks(32, 10)[:4]
    text = ofa.to_yaml((block, 1, ms, 0.0) for block in blocks)
    assert {(e.name, e.mean_ms) for e in ofa.parse(text, Path("a"))} == {
        (ofa.name_of(b), ms) for b in blocks
    }
    with suppress(InputError):
        assert all(0 < e.mean_ms < math.inf for e in ofa.parse(data.draw(mangled(text)), Path("a")))


@quickly
@given(
    st.dictionaries(
        st.from_regex(r"[A-Za-z0-9][A-Za-z0-9.:_-]{0,20}", fullmatch=True),
        st.sampled_from(["device", "offline", "unauthorized", "no permissions"]),
    )
)
def test_adbs_list_of_devices(states):
    rows = "".join(f"{serial}\t{state}\r\n" for serial, state in states.items())
    assert (
        parse_devices(f"* daemon started successfully\nList of devices attached\n{rows}") == states
    )
