"""A vision transformer in our graph, against the implementation that its weights come from."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pictures import write_transformer

import lutnas
from lutnas.nas.pretrained.dinov2 import body_of
from lutnas.nas.pretrained.hub import read_weights
from lutnas.profiler.bench import Subject, open_bench
from lutnas.profiler.engine import ModelFile
from lutnas.progress import ignore
from lutnas.runtimes import get_runtime
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.spaces import load_space
from lutnas.tables.attach import new_setup
from lutnas.tables.query import TableQuery


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return write_transformer(folder), read_weights(str(folder / "vit")), folder / "vit.toml"


@torch.no_grad()
def their_features(model, images, depth=3):
    hidden = model(pixel_values=images, output_hidden_states=True).hidden_states[depth]
    hidden = model.layernorm(hidden)
    return torch.cat([hidden[:, 0], hidden.mean(1)], 1).numpy()


def error(found, wanted):
    return np.linalg.norm(found.ravel() - wanted.ravel()) / np.linalg.norm(wanted)


@pytest.mark.parametrize(("resolution", "depth"), [(70, 3), (42, 3), (56, 2)])
def test_any_resolution_and_depth_gives_the_originals_features(vit, resolution, depth):
    model, state, space = vit
    arch = load_space(space).chain("vit", resolution).first_blocks(depth)
    images = torch.randn(2, 3, resolution, resolution)
    found = evaluate(body_of(state, arch), images.numpy())
    assert error(found, their_features(model, images, depth)) < 1e-4


@pytest.mark.parametrize(
    ("runtime", "precision"),
    [
        ("onnxruntime", "fp32"),
        ("onnxruntime", "int8"),
        ("litert", "fp32"),
        ("litert", "int8"),
        ("torch", "fp32"),
    ],
)
def test_each_runtime_gives_the_originals_features(vit, runtime, precision):
    model, state, space = vit
    body = body_of(state, load_space(space).chain("vit", 56).whole)
    content = get_runtime(runtime).write(replace(body, precision=precision, batch=2))
    images = torch.randn(2, 3, 56, 56)
    stored = images.numpy().transpose(get_runtime(runtime).axes)
    setup = new_setup(TableQuery.of("cpu", {"runtime": runtime, "batch": 2}))
    with open_bench(setup, ignore) as bench:
        bench.load(Subject("vit", "file", ModelFile("file", tuple(images.shape), content)))
        found = np.frombuffer(bench.compute("vit", stored.tobytes()), np.float32)
    distance = error(found, their_features(model, images))
    if precision == "int8":
        assert 1e-4 < distance < 0.05
        assert len(content) < 2 * body.graph.params
    else:
        assert distance < 1e-4


def test_its_table_predicts_and_is_chosen_only_by_its_space(vit, profiled):
    table = lutnas.profile("cpu", space=vit[2], precision="int8", classes=3)
    deep, shallow = lutnas.predict("cpu", ["vit/r70/vit", "vit/r28/vit/d1"])
    assert deep.latency_ms > 2 * shallow.latency_ms
    assert table.blocks_estimated == 0
    assert {row["space"] for row in lutnas.export("cpu")} == {"tiny"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("profile --device cpu --runtime executorch", "cannot run a transformer"),
        ("search --macs 1G", "Give a run as --supernet"),
        ("search --device cpu --pareto -", "no Zen-score"),
    ],
)
def test_what_cannot_take_a_transformer_says_so(cli, line, words):
    ran = cli(*line.split(), "--space", "dinov2-small")
    assert (ran.status, words in ran.err) == (2, True), ran.err
