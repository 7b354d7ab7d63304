"""What "verified" promises. On a simulated device, since real noise would decide the outcome."""

import json
import re
from pathlib import Path
from statistics import median

import msgspec
import pytest
from simulated import SimulatedDevice
from standins import TINY, network_ms, write_table

import lutnas
from lutnas._util import units
from lutnas.budgets.budgets import Budgets
from lutnas.budgets.target import Target
from lutnas.lut_data.table import BlockTable
from lutnas.progress import ignore
from lutnas.spaces import Architecture, load_space
from lutnas.tables.query import TableQuery

SPACE = load_space(TINY)
LARGEST = str(Architecture.largest(SPACE, 128))


@pytest.fixture
def table(store, first_profile):
    """Its networks take about 0.3 to 6 ms."""
    return write_table(
        store, "cpu", TINY, 128, BlockTable.read(first_profile[0].path).header.conditions
    )


@pytest.fixture
def device(table, monkeypatch):
    return SimulatedDevice(SPACE).attach(monkeypatch)


def searched(*budget, **options):
    return lutnas.search("cpu", *budget, score="macs", **options)


def test_a_steady_device_gets_a_small_margin(device):
    [found] = searched(3).devices
    assert 0.9 * 3 < found.held_ms == found.p50_ms <= 3 / 1.03
    assert 3 <= round(found.margin) <= 5
    assert "steady" in found.margin_reason


@pytest.mark.parametrize("cause", ["slowdown", "networks"])
def test_the_budget_is_held_to_what_is_seen(device, cause):
    setattr(device, cause, 1.6)
    result = searched(3)
    assert 0.7 * 3 < median(device.stopwatch_ms(result.arch, 1)) <= 3


def test_a_slow_spell_that_any_command_saw_widens_later_margins_and_intervals(device):
    [before] = lutnas.predict("cpu", LARGEST)
    device.slowdown = 1.4
    lutnas.validate("cpu", networks=3)
    device.slowdown = 1
    [after] = lutnas.predict("cpu", LARGEST)
    assert before.high_ms < 1.1 * after.latency_ms < 1.38 * after.latency_ms < after.high_ms
    for verify in (True, False):
        result = searched(3, verify=verify)
        assert 0.85 * 3 < 1.4 * median(device.stopwatch_ms(result.arch, 1)) <= 3
        assert "slower" in result.devices[0].margin_reason
    assert searched(3, margin="2%").devices[0].held_ms > 0.9 * 3


def test_a_new_profile_keeps_the_history_on_its_own_scale(device):
    device.slowdown = 1.4
    lutnas.validate("cpu", networks=3)
    lutnas.profile("cpu", force=True, space=TINY, resolution=128)
    [after] = lutnas.predict("cpu", LARGEST)
    assert after.low_ms < after.latency_ms / 1.35 < after.high_ms < 1.1 * after.latency_ms


def test_an_exported_table_keeps_the_interval_of_its_history(device):
    device.slowdown = 1.4
    lutnas.measure("cpu", LARGEST)
    lutnas.export("cpu", csv="table.csv")
    lutnas.import_table("table.csv", "cpu", space=TINY, store="other")
    [ours], [theirs] = (lutnas.predict("cpu", LARGEST, store=each) for each in (None, "other"))
    assert theirs.high_ms == pytest.approx(ours.high_ms, rel=1e-3)
    assert theirs.high_ms > 1.35 * theirs.latency_ms


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "history format"), ({"occasions": [{"at": 1}]}, "Delete it")],
)
def test_a_history_that_cannot_be_read_is_named_and_left_alone(device, store, change, message):
    searched(3)
    [path] = store.glob("history/*.json")
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(lutnas.InputError, match=message):
        searched(3)
    assert path.read_text() == text


def test_a_lucky_moment_does_not_pass_a_slow_network(device):
    device.slowdown, device.networks = 0.7, 1.3
    result = searched(3)
    assert 1.3 * network_ms(Architecture.parse(result.arch, SPACE)) <= 3


@pytest.mark.parametrize(("slowdown", "is_said"), [(1.1, False), (1.6, True)])
def test_only_a_costly_slowdown_is_remarked_on(device, slowdown, is_said):
    device.slowdown = slowdown
    assert any("when it is idle" in note for note in searched(3).notes) == is_said


def test_a_network_is_judged_by_its_own_trial_and_has_one(device, table):
    query = TableQuery.of("cpu", {})
    budget = Target.prepare(query, Budgets.given(3, margin=0), True, ignore)
    first, second = (Architecture.parse(searched(ms).arch, SPACE) for ms in (2.6, 2.4))
    budget.screen([first, second])
    device.slowdown = 1.5
    budget.confirm(first)
    device.slowdown = 1
    for arch in (second, first):
        budget.confirm(arch)
    assert not budget.accepts(first, with_margin=False)
    assert budget.needed_ms(first) > 1.4 * 2.4


def test_an_unverified_search_leaves_room_for_an_unmeasured_classifier(table):
    result = searched(3, classes=20_000, verify=False)
    assert result.devices[0].high_ms <= 3


@pytest.mark.parametrize("verify", [True, False])
def test_a_given_margin_is_kept(device, verify):
    result = searched(3, margin=40, verify=verify)
    assert 0.85 * 3 < 1.4 * median(device.stopwatch_ms(result.arch, 1)) <= 1.01 * 3


def test_p99_holds_the_rare_slow_call_to_the_budget(device):
    device.one_call_in_thirty = 1.5
    assert searched(3, statistic="p90").devices[0].p99_ms > 3
    [found] = searched(3, statistic="p99").devices
    assert found.p90_ms < 0.75 * 3 < found.held_ms == found.p99_ms <= 3


def test_paced_calls_are_the_ones_judged(device):
    device.after_idling = 1.4
    result = searched(3, fps=30)
    assert 0.85 * 3 < 1.4 * median(device.stopwatch_ms(result.arch, 1)) <= 3
    assert "cannot keep up" in " ".join(searched(3, fps=1000).notes)


def test_pacing_and_a_slow_spell_are_allowed_for_together(device):
    device.slowdown, device.after_idling = 1.5, 1.3
    lutnas.validate("cpu", networks=3)
    device.slowdown = 1
    assert 0.8 * 3 < 1.5 * searched(3, fps=30).devices[0].held_ms <= 3


def test_a_device_that_has_varied_a_little_is_expected_to_vary_more(device):
    device.slowdown = 1.15
    lutnas.validate("cpu", networks=3)
    assert 12 < searched(3).devices[0].margin < 22


def test_a_summary_gives_one_latency_and_the_verdict(device, cli):
    search = ("search", "--device", "cpu", "--latency", 3, "--out", "w")
    plain = cli(*search).out
    [found] = json.loads(Path("w/result.json").read_text())["devices"]
    assert found["expected_ms"] == found["held_ms"]
    assert re.findall(r"[\d.]+ ms", plain) == [units.latency(found["held_ms"]), "3 ms"]
    assert "which fits the budget" in plain
    assert all(word in cli(*search, "--verbose").out for word in ("margin", "undisturbed"))


def test_a_prediction_leads_with_the_devices_usual_pace(device, cli):
    arch = searched(3).arch
    [calm] = lutnas.predict("cpu", arch)
    device.slowdown = 1.4
    for _ in range(8):
        lutnas.validate("cpu", networks=3)
    [busy] = lutnas.predict("cpu", arch)
    assert calm.expected_ms == pytest.approx(calm.latency_ms, rel=0.02)
    assert busy.latency_ms == calm.latency_ms
    assert busy.expected_ms == pytest.approx(1.4 * calm.latency_ms, rel=0.03)
    assert busy.expected_ms <= busy.high_ms
    assert cli("predict", "--device", "cpu", arch).out.startswith(units.latency(busy.expected_ms))


def test_a_long_run_is_judged_once_it_is_hot(device, cli):
    device.when_hot = 1.5
    ran = cli(
        "search",
        "--device",
        "cpu",
        "--latency",
        3,
        "--duration",
        1.5,
        "min",
        "--out",
        "w",
        "--verbose",
    )
    [found] = json.loads(Path("w/result.json").read_text())["devices"]
    assert found["timeline"][-1]["at_s"] > 85
    assert 0.85 * 3 < found["held_ms"] <= 3
    assert "over time: " in ran.out
    lutnas.write_report()
    assert "over the last quarter of 90 s" in Path("report.html").read_text()

    device.idle(600)
    [cold] = lutnas.measure("cpu", LARGEST, duration="90s")
    assert cold.held_ms == pytest.approx(1.5 * cold.timeline[0].p50_ms, rel=0.03)


@pytest.mark.parametrize(
    "traits",
    [{"heating_s": 30}, {"heating_s": 215}, {"heating_s": 300, "tells_heat": True}],
    ids=["soon", "after 110 s", "after 153 s, but tells that it warms"],
)
def test_a_phone_that_throttles_holds_its_budget_by_default(table, monkeypatch, traits):
    phone = SimulatedDevice(SPACE, is_phone=True, when_hot=1.4, **traits).attach(monkeypatch)
    result = searched(5)
    assert 0.85 * 5 < 1.4 * network_ms(Architecture.parse(result.arch, SPACE)) <= 5
    assert not any("slow" in note for note in result.notes)
    phone.idle(3600)
    [cold] = lutnas.measure("cpu", LARGEST)
    [gated] = lutnas.measure("cpu", LARGEST, latency=1.3 * cold.held_ms)
    assert gated.held_ms == pytest.approx(1.4 * cold.held_ms, rel=0.02)
    assert gated.missed
    unverified = searched(5, verify=False)
    assert 1.4 * network_ms(Architecture.parse(unverified.arch, SPACE)) <= 5


@pytest.mark.parametrize(
    ("traits", "options", "seconds"),
    [
        ({}, {}, 0),
        ({"is_phone": True}, {}, 120),
        ({"is_phone": True}, {"duration": 20}, 20),
        ({"is_phone": True, "when_hot": 2, "heating_s": 500, "tells_heat": True}, {}, 600),
    ],
    ids=["this computer", "a steady phone", "a duration", "the longest"],
)
def test_how_long_a_gate_runs(table, monkeypatch, traits, options, seconds):
    SimulatedDevice(SPACE, **traits).attach(monkeypatch)
    progress = []
    [found] = lutnas.measure("cpu", LARGEST, latency=99, on_progress=progress.append, **options)
    assert found.timeline[-1].at_s == pytest.approx(seconds, rel=0.1, abs=1)
    assert any("still slowing after 10 min" in p.message for p in progress) == (seconds == 600)


@pytest.mark.parametrize(("cause", "status"), [("networks", 2), ("slowdown", 1)])
def test_a_miss_on_the_device_ships_nothing(cli, device, tmp_path, cause, status):
    setattr(device, cause, 20)
    ran = cli("search", "--device", "cpu", "--latency", 3, "--out", "w")
    assert ran.status == status
    assert "the fastest measured" in ran.err
    assert not (tmp_path / "w").exists()


def test_a_budget_just_above_the_fastest_is_met_without_margin(device):
    result = searched(budget := 1.02 * network_ms(Architecture.smallest(SPACE, 128)))
    assert "no margin" in result.notes[0]
    assert result.devices[0].held_ms <= budget


def test_what_missed_on_a_device_is_not_called_its_own_best(device, store):
    away = write_table(store, space=TINY, resolution=128)
    device.by_network[favourite := searched(3).arch] = 2
    result = lutnas.search(["cpu", away], [3, 100], score="macs")
    assert result.devices[0].own_best == result.arch != favourite


def test_memory_is_a_budget(device):
    [free] = searched(100).devices
    [least] = lutnas.measure("cpu", str(Architecture.smallest(SPACE, 128)))
    most_mb = (free.peak_memory_mb + least.peak_memory_mb) / 2
    assert 0.75 * most_mb < searched(memory=most_mb).devices[0].peak_memory_mb <= most_mb
    with pytest.raises(lutnas.InputError, match="for memory on cpu: the smallest measured"):
        searched(memory="1kB")


@pytest.mark.parametrize("options", [{}, {"runtime": "litert", "precision": "int8"}])
def test_the_files_size_is_a_budget(options):
    options = {"space": TINY, "resolution": 48, "classes": 10, "score": "macs", **options}
    most = int(0.6e6 * lutnas.search(size="1GB", **options).file_mb)
    result = lutnas.search(size=f"{most}B", out="w", **options)
    assert (
        0.75 * most < Path("w", result.model).stat().st_size == round(result.file_mb * 1e6) <= most
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--device standin --latency 3 --fps 30", "are measured on standin, but no attached"),
        ("--device standin --memory 30", "--memory is measured on standin"),
        ("--macs 1G --duration 1min", "Give --device"),
        ("--device standin --latency 3 --fps 0", "is not a rate"),
        ("--device standin --latency 3 --duration 3h", "an hour or less"),
        ("--device standin --latency 3 --margin lots", "is not a percentage"),
        ("--size 3ms", "is not a size"),
    ],
)
def test_what_cannot_be_measured_is_refused(cli, store, words, message):
    write_table(store, space=TINY, resolution=128)
    ran = cli("search", *words.split())
    assert ran.status == 2
    assert message in ran.err


@pytest.mark.parametrize("text", [2, "2", "2MB", "2 mb", "2M", "2000kB", "0.002GB", "2000000B"])
def test_spellings_of_a_size(text):
    assert units.megabytes(text) == 2


def test_budgets_survive_json():
    sizes = {"macs": "150M", "params": "3M", "memory": "1GB", "size": "500kB"}
    budgets = Budgets.given("0.02s", **sizes, statistic="p99", fps=30, duration="2min", margin=0)
    assert msgspec.json.decode(json.dumps(budgets.to_dict()), type=Budgets) == budgets


def test_an_unknown_figure_passes_no_budget():
    assert Budgets.given(3).missed({"latency": 3, "memory": None}) == []
    with pytest.raises(lutnas.InputError, match="Leave out --memory"):
        Budgets.given(3, memory=9).missed({"latency": 3, "memory": None})
