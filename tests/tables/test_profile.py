import shlex
from types import SimpleNamespace

import pytest
from standins import CONDITIONS, TINY, TINY_ARCH, rewrite, scale_times, visits_of, write_table

import lutnas
from lutnas import devices
from lutnas.backends import BACKENDS
from lutnas.devices.phone import Phone
from lutnas.lut_data.table import BlockTable
from lutnas.profiler.bench import Subject
from lutnas.profiler.local import LocalEngine
from lutnas.profiler.networks import plan_networks
from lutnas.profiler.rounds import MAX_VISITS, MIN_VISITS, Rounds
from lutnas.profiler.spot_check import SpotCheck, time_now
from lutnas.progress import Meter, ignore
from lutnas.spaces import Architecture, load_space
from lutnas.tables import assess

PROFILE = ("profile", "--device", "cpu", "--space", TINY, "--resolution", 48, "--json")
BLOCKS = load_space(TINY).blocks(48, 10)


def test_a_profile_times_every_block_and_reports_its_error(first_profile):
    result, progress = first_profile
    table = BlockTable.read(result.path)
    assert (result.blocks_measured, result.blocks_reused) == (len(BLOCKS), 0)
    assert all(table.summary.timings[block.key].visits >= MIN_VISITS for block in BLOCKS)
    assert result.networks == 20
    assert min(result.mape, result.macs_baseline_mape, result.retest_mape) > 0
    assert 0 < result.fastest_ms < result.slowest_ms
    assert result.backend == "CPUExecutionProvider"
    steps = [step for step in progress if step.fraction is not None]
    assert steps[-1].fraction == pytest.approx(1)
    assert any(step.seconds_left for step in steps)


def test_rounds_are_shuffled(first_profile):
    order = [visit.model for visit in BlockTable.read(first_profile[0].path).visits]
    size = len(BLOCKS) + 3
    assert set(order[:size]) == set(order[size : 2 * size])
    assert order[:size] != order[size : 2 * size]


def test_a_rerun_measures_nothing(cli, profiled):
    before = profiled.read_bytes()
    result = cli(*PROFILE).json
    assert (result["blocks_measured"], result["blocks_reused"]) == (0, len(BLOCKS))
    assert profiled.read_bytes() == before


def test_the_suggested_command_appends_only_the_missing_block(cli, profiled):
    rewrite(profiled, lambda line: line.get("model") != BLOCKS[3].key)
    before = profiled.read_bytes()
    command = cli("export", "--device", "cpu").err.split("run: lutnas ")[1]
    assert cli(*shlex.split(command), "--json").json["blocks_measured"] == 1
    assert profiled.read_bytes().startswith(before)
    assert cli("export", "--device", "cpu").status == 0


def test_a_resumed_profile_numbers_its_sittings_on(profiled):
    lutnas.profile("cpu", space=TINY, resolution=48, classes=7)
    numbers = [each.sitting for each in BlockTable.read(profiled).sittings]
    assert numbers == list(range(len(numbers)))


def test_the_class_count_is_no_part_of_a_tables_identity(cli, profiled):
    assert cli(*PROFILE, "--classes", 3).json["blocks_measured"] == 1
    assert sum(not table.bundled for table in lutnas.list_devices().tables) == 1
    assert not lutnas.predict("cpu", TINY_ARCH, classes=3)[0].estimated


def test_a_named_table_is_resumed_by_its_name(profiled):
    rewrite(profiled, lambda line: line.update(name="my laptop") if "format" in line else None)
    assert lutnas.profile("my laptop").path == profiled.relative_to(profiled.parent.parent)


@pytest.mark.parametrize("slowdown", [1, 1.5])
def test_noise_is_reported_plainly(cli, store, first_profile, slowdown):
    conditions = BlockTable.read(first_profile[0].path).header.conditions
    write_table(store, "cpu", TINY, 48, conditions, pace=lambda t: slowdown if t > 0.5 else 1)
    result = cli(*PROFILE).json
    assert result["noisy"] == ("too noisy" in cli(*PROFILE[:-1]).out) == (slowdown > 1)
    assert result["drift"] == pytest.approx(100 * (slowdown - 1), abs=1)
    assert ("--quick --force" in cli(*PROFILE, "--quick").out) == (slowdown > 1)


@pytest.mark.parametrize("choices", ["[3]", "[3, 5]", "[3, 5, 7]"])
def test_a_space_smaller_than_the_plan(tmp_path, choices):
    (tmp_path / "few.toml").write_text(
        f"stem.channels = 8\nhead = {{channels = 8, features = 8}}\n"
        f"stages = [{{channels = 8, depths = [1], kernels = {choices}, expansions = [2]}}]"
    )
    result = lutnas.profile("cpu", space="few.toml", resolution=8)
    assert result.fastest_ms > 0
    assert lutnas.validate("cpu").networks > 0
    assert lutnas.search("cpu", "1s", space="few").devices[0].verified


def test_no_network_has_two_roles():
    plan = plan_networks(load_space(TINY), 48)
    assert len({network.arch for network in plan}) == len(plan) == 55


class StandInBench:
    """Answers at once, with times that `call_ms(key, visit)` chooses."""

    backend, on_progress = "stand-in", staticmethod(ignore)

    device = devices.find("cpu")
    engine = SimpleNamespace(launches_each_visit=False, backend=BACKENDS[0])

    def __init__(self, call_ms, conditions=CONDITIONS):
        self.call_ms, self.conditions, self.rounds = call_ms, conditions, 0
        self.load = self.keep_only = ignore

    def time(self, requests):
        self.rounds += 1
        return [(1.0, [self.call_ms(r.key, self.rounds)] * r.calls) for r in requests]


def test_more_visits_go_where_the_spread_is_large():
    subjects = [Subject.block(block) for block in BLOCKS]
    jumpy = subjects[5].key
    bench = StandInBench(lambda key, number: 1 + 0.1 * (number % 4) * (key == jumpy))
    rounds = Rounds(bench, subjects[3:], subjects[:3], Meter(ignore), 1)
    visited = [visit.model for visits in rounds.run(0) for visit in visits]
    assert visited.count(jumpy) == MAX_VISITS
    assert visited.count(subjects[6].key) == MIN_VISITS


def test_a_phone_redoes_what_was_timed_only_while_it_was_slow():
    subjects = [Subject.block(block) for block in BLOCKS]
    earlier = visits_of(dict.fromkeys((subject.key for subject in subjects[:3]), 1.0), rounds=40)
    bench = StandInBench(lambda key, number: 2 if number < MAX_VISITS + 5 else 1)
    bench.device = Phone  # it is asked only what it can do
    rounds = Rounds(bench, subjects[3:], subjects[:3], Meter(ignore), 1)
    *_, last = rounds.run(1, earlier)
    assert {visit.ms[0] for visit in last} == {1}


@pytest.mark.parametrize("options", [{"space": TINY}, {"operators": True, "blocks": 100}])
def test_a_profile_that_never_began_leaves_no_table(store, monkeypatch, options):
    def fail(*arguments):
        raise lutnas.RunError("no runtime")

    monkeypatch.setattr(LocalEngine, "start", fail)
    with pytest.raises(lutnas.RunError):
        lutnas.profile("cpu", **options)
    assert list(store.rglob("*.jsonl")) == []


def test_a_table_given_by_path_is_resumed_in_place(profiled, tmp_path):
    path = profiled.rename(tmp_path / "elsewhere.jsonl")
    result = lutnas.profile(path)
    assert (result.path, result.blocks_measured) == (path, 0)


def test_a_take_that_the_references_show_was_slow_is_redone(profiled):
    table = BlockTable.read(profiled)

    def call_ms(key, number):
        usual = table.summary[key.split()[1]] if key.startswith("reference") else 1.0
        return usual * (2 if number <= 1 + MIN_VISITS else 1)

    subject = Subject.network(Architecture.parse(TINY_ARCH, table.header.space), 10)
    spot = time_now(StandInBench(call_ms, table.header.conditions), [subject], table)
    assert spot.summary[TINY_ARCH] == pytest.approx(1)


def test_measure_takes_architectures_and_the_users_file(cli, profiled):
    lutnas.search(macs="1G", space=TINY, resolution=64, out="my model %20")
    ours, theirs = cli(
        "measure", "--device", "cpu", TINY_ARCH, "my model %20/model.onnx", "--json"
    ).json
    assert (ours["arch"], theirs["file"]) == (TINY_ARCH, "my model %20/model.onnx")
    assert all(m["latency_ms"] > 0 and m["p50_ms"] <= m["p90_ms"] for m in (ours, theirs))


def test_measure_needs_no_table(store):
    [result] = lutnas.measure("cpu", TINY_ARCH, space=TINY, threads=2, cores="0")
    assert "2 threads, cores 0" in result.conditions
    assert not store.exists()


@pytest.mark.parametrize(("factor", "why"), [(10, "faster than when"), (0.1, "slower than when")])
def test_validate_finds_a_table_stale_and_says_why(cli, profiled, factor, why):
    scale_times(profiled, factor)
    result = cli("validate", "--device", "cpu", "--networks", 5, "--json").json
    assert (result["stale"], result["networks"]) == (True, 5)
    assert why in " ".join(result["notes"])


def test_validate_passes_a_true_table_across_versions(cli, profiled, monkeypatch):
    def as_predicted(bench, subjects, table):
        predictions = lutnas.predict("cpu", [subject.key for subject in subjects])
        assert not {p.arch for p in predictions} & table.done
        return SpotCheck(visits_of({p.arch: p.latency_ms for p in predictions}), {})

    monkeypatch.setattr(assess, "time_now", as_predicted)
    rewrite(profiled, lambda line: line.get("conditions", {}).update(runtime_version="0.1"))
    verdict = cli("validate", "--device", "cpu").out.splitlines()[-1]
    assert verdict.startswith("Verdict: still good. The table was made with onnxruntime 0.1")


@pytest.mark.parametrize("words", [["validate"], ["measure", TINY_ARCH]])
def test_a_colleagues_table_is_never_measured_on_this_cpu(cli, store, words):
    write_table(store, "cpu", TINY, 48)
    ran = cli(*words, "--device", "cpu")
    assert ran.status == 2
    assert "stand-in, nowhere, which is not attached" in ran.err
