import shutil
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from standins import (
    CONDITIONS,
    LARGE_ARCH,
    TINY,
    TINY_ARCH,
    block_ms,
    lone_block_ms,
    network_ms,
    rewrite,
    write_table,
)

import lutnas
from lutnas.lut_data import journal
from lutnas.lut_data.records import Sample
from lutnas.lut_data.table import BlockTable
from lutnas.predictors.blocks import BlockModel, worth_measuring
from lutnas.predictors.regression import Features, Regression, most_telling
from lutnas.spaces import Architecture, Block, load_space

LARGE = load_space("mbv3-large")
OPTIONS = {"space": TINY, "resolution": 48, "classes": 10}


def errors(device, resolution=224):
    archs = [Architecture.sample(LARGE, resolution, Random(n)) for n in range(40)]
    predicted = lutnas.predict(device, map(str, archs))
    return predicted, np.abs(
        [p.latency_ms / network_ms(a) - 1 for p, a in zip(predicted, archs, strict=True)]
    )


def test_a_quarter_of_the_blocks_is_enough_and_the_rest_are_marked(store):
    path = write_table(store, noise=0.02)
    kept = [block.key for block in worth_measuring(LARGE.blocks(224, 1000), 47)]
    rewrite(path, lambda line: "/" in line.get("model", "/") or line["model"] in kept)
    with pytest.raises(lutnas.InputError, match="lacks 140"):
        errors("standin")
    journal.append(path, [Sample(kept)])
    predicted, missed = errors("standin")
    assert missed.mean() < 0.015
    assert all(each.estimated for each in predicted)
    assert [row["block"] for row in lutnas.export("standin") if row["source"] == "measured"] == kept


def test_another_resolution_is_estimated_with_a_wider_interval_until_it_is_too_far(cli, store):
    write_table(store)
    (own, _), (other, missed) = errors("standin"), errors("standin", 160)
    assert missed.mean() < 0.03
    assert (own[0].estimated, other[0].estimated) == (False, True)
    assert other[0].high_ms / other[0].latency_ms > 1.03 * own[0].high_ms / own[0].latency_ms
    found = lutnas.search("standin", 3, space=LARGE.name, resolution=160, score="macs")
    assert "estimated from 224 px" in " ".join(found.notes)
    ran = cli("predict", "--device", "standin", LARGE_ARCH.replace("r224", "r64"))
    assert ran.status == 2
    assert "too far from its 224 px" in ran.err
    assert "lutnas profile --device standin --space mbv3-large --resolution 64" in ran.err


def test_a_block_far_from_all_that_were_measured_is_refused():
    model = BlockModel({block: block_ms(block) for block in LARGE.blocks(224, 1000)})
    model.refuse_far([Block.from_key("mbconv-r28-i32-m96-o32-k3-s1-relu-res")])
    with pytest.raises(lutnas.InputError, match="too unlike"):
        model.refuse_far([Block.from_key("mbconv-r224-i128-m768-o128-k3-s1-relu-res")])


def test_blocks_limits_a_profile_and_a_later_one_measures_the_rest(cli):
    some = lutnas.profile("cpu", blocks=16, **OPTIONS)
    assert (some.blocks_measured, some.blocks_reused) == (16, 0)
    assert lutnas.profile("cpu", blocks=16, **OPTIONS).blocks_measured == 0
    rest = lutnas.profile("cpu", **OPTIONS)
    assert (rest.blocks_measured, rest.blocks_estimated) == (some.blocks_estimated, 0)
    assert rest.blocks_measured > 0


def test_a_quick_profile_serves_like_a_table_until_a_full_one_extends_it(cli, store, tmp_path):
    write_table(store, space=TINY, resolution=48)
    result = lutnas.profile("cpu", quick=True, **OPTIONS)
    table = BlockTable.read(result.path)
    assert len({visit.model for visit in table.visits}) == result.networks == 20
    assert table.priors[0].source.startswith("standin")
    [before] = lutnas.predict("cpu", TINY_ARCH)
    assert before.estimated
    assert before.low_ms < before.latency_ms < before.high_ms
    alone = shutil.copy(result.path, tmp_path / "alone.jsonl")
    assert lutnas.predict(alone, TINY_ARCH, store="empty") == [before]
    assert lutnas.search("cpu", "1s", space=TINY).devices[0].verified
    assert lutnas.validate("cpu", networks=3).networks == 3

    assert lutnas.profile("cpu", **OPTIONS).path == result.path
    assert not lutnas.predict("cpu", TINY_ARCH)[0].estimated
    assert lutnas.profile("cpu", quick=True, **OPTIONS).blocks_estimated == 0


def test_a_like_device_teaches_what_counts_cannot(store, tmp_path):
    def quirky(block):
        return 1e-3 + block_ms(block) * Random(block.key).choice([1, 1, 4])

    def whole(arch):
        return sum(map(quirky, arch.blocks(1000).values()))

    archs = [Architecture.sample(LARGE, 224, Random(n)) for n in range(80)]
    rows = [f"{arch},{3 * whole(arch)}" for arch in archs[:20]]
    (tmp_path / "timed.csv").write_text("\n".join(["arch,latency_ms", *rows]))

    def error(name):
        lutnas.import_table("timed.csv", name)
        predicted = lutnas.predict(name, map(str, archs[20:]))
        return np.mean(
            [
                abs(p.latency_ms / 3 / whole(a) - 1)
                for p, a in zip(predicted, archs[20:], strict=True)
            ]
        )

    alone = error("alone")
    write_table(store, lone=quirky, whole=whole, conditions=replace(CONDITIONS, threads=2))
    assert error("helped") < min(0.04, alone / 2)


def test_the_regression_extrapolates_a_mix_and_chooses_distinct_rows():
    rng = np.random.default_rng(0)
    totals = rng.lognormal(0, 0.5, (300, 4))
    truth = totals @ [2, 0, 1, 0.5]
    chosen = most_telling(Features(totals), 20)
    fitted = Regression(Features(totals[chosen]), truth[chosen] * rng.normal(1, 0.01, 20))
    assert len(set(chosen)) == 20
    assert np.abs(fitted.predict(Features(5 * totals)) / (5 * truth) - 1).mean() < 0.03


def test_device_features_have_one_order_on_every_device(cli, store):
    write_table(store, "a")
    write_table(
        store, "b", lone=lambda b: 2 * lone_block_ms(b), whole=lambda arch: 2 * network_ms(arch)
    )
    first, second = lutnas.device_features("a"), lutnas.device_features("b")
    assert [each.block for each in first] == [each.block for each in second]
    assert sum(e.latency_ms for e in second) == pytest.approx(
        2 * sum(e.latency_ms for e in first), rel=0.05
    )
    lines = cli("export", "--device", "a", "--features").out.splitlines()
    assert (lines[0], len(lines)) == ("position,block,latency_ms,source,uncertainty_ms", 187)
