"""One contract for every runtime, each really loaded in its worker."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from standins import CONDITIONS, FEW, LITE_PYTHON, TINY, TINY_ARCH, write_table
from torch.nn import functional

import lutnas
from lutnas._util import home
from lutnas.backends import BACKENDS
from lutnas.conditions import Hardware
from lutnas.devices import local
from lutnas.devices.local import Processor
from lutnas.graph import GraphBuilder, Shape
from lutnas.graph.ops import Conv
from lutnas.lut_data.store import Store
from lutnas.profiler import local as local_engine
from lutnas.profiler.bench import Request, Setup, Subject, open_bench
from lutnas.profiler.engine import ModelFile
from lutnas.progress import ignore
from lutnas.runtimes import get_runtime
from lutnas.runtimes.executorch import writer as executorch_writer
from lutnas.runtimes.model import Model, Parameters, Style, random_input
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.runtimes.quantise import calibrated
from lutnas.spaces import Architecture, Block, load_space
from lutnas.spaces.blocks import lower
from lutnas.tables.attach import new_setup
from lutnas.tables.query import TableQuery

CPUS = [row for row in BACKENDS if "cpu" in row.kinds and row.accelerator == "cpu"]
PAIRS = [(row.runtime, each) for row in CPUS for each in row.precisions]
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
# The error's length over the output's. Rounding errors in int8 add up with depth.
TOLERANCE = {"fp32": 1e-4, "fp16": 0.01, "int8": 0.08}
BLOCKS = [
    "conv-r16-i3-o16-k3-s2-hswish",
    "conv-r15-i3-o16-k3-s2-relu",
    "conv-r8-i12-o20-k1-s2-relu",
    "mbconv-r8-i16-m16-o16-k3-s1-relu-res",
    "mbconv-r14-i16-m48-o24-k5-s2-se16-hswish",
    "mbconv-r7-i24-m72-o40-k7-s2-relu",
    "mbconv-r2-i24-m96-o24-k7-s2-hswish",
    "mbconv-r7-i40-m120-o40-k5-s1-se32-hswish-res",
    "mbconv-r8-i16-m48-o24-k3-s2-relu6",
    "mbconv-r7-i24-m72-o24-k5-s1-se6-silu-res",
    "convpool-r20-i3-o16-k7-s2-relu",
    "convpool-r18-i3-o16-k7-s2-relu",
    "basic-r8-i16-m24-o16-k3-s1-relu-res",
    "bottleneck-r8-i16-m8-o32-k3-s2-relu",
    # What imported networks bring: TensorFlow's padding, groups, pools and concatenation.
    "layers-r8-i8-conv16.k3.s2.same.relu_max.k3.s2.same",
    "layers-r7-i8-conv16.k3.s2.g2.relu_avg.k2.s2.same.of0_conv16_add.relu.of1.of3",
    "layers-r8-i8-conv8.relu_conv16.k1x3.d2.of0_cat.of0.of1.of2_conv32.g32.relu_conv8",
    "pool-r7-i96-o96",
    "dense-r1-i96-o128-hswish",
    "classifier-r1-i128-o10",
]
SMALL = load_space("mbv3-small")
NETWORKS = [Architecture.parse(TINY_ARCH, load_space(TINY)), Architecture.smallest(SMALL, 50)]


def options(runtime, precision="fp32", **more):
    runner = LITE_PYTHON if runtime == "pytorch-mobile" else None
    return {"runtime": runtime, "precision": precision, "runner": runner, **more}


def textbook_output(blocks, weights, x):
    """From the blocks' fields, in plain PyTorch, so that the lowering is checked too."""
    x = torch.from_numpy(x)
    for name, block in blocks.items():
        act = getattr(functional, block.activation.replace("hswish", "hardswish"), None)

        def conv(role, x, stride=1, groups=1, name=name):
            weight, bias = map(torch.from_numpy, weights[f"{name}.{role}"])
            return functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2, 1, groups)

        if block.layers:  # the importer's tests hold PyTorch's answer to timm's
            x = torch.from_numpy(evaluate(Model(lower({name: block}), weights), x.numpy()))
        elif block.kind in ("conv", "dense"):
            x = act(conv("conv", x, block.stride))
        elif block.kind == "convpool":
            x = functional.max_pool2d(act(conv("conv", x, block.stride)), 3, 2, 1)
        elif block.kind == "basic":
            x = act(conv("project", act(conv("expand", x))) + x)
        elif block.kind == "bottleneck":
            y = act(conv("middle", act(conv("expand", x)), block.stride))
            x = act(conv("project", y) + conv("shortcut", x, block.stride))
        elif block.kind == "pool":
            x = x.mean((2, 3), keepdim=True)
        elif block.kind == "classifier":
            x = functional.linear(x.flatten(1), *map(torch.from_numpy, weights[f"{name}.linear"]))
        else:
            y = x if block.mid_channels == block.in_channels else act(conv("expand", x))
            y = act(conv("depthwise", y, block.stride, block.mid_channels))
            if block.activation == "silu":
                y = y * conv("se_expand", act(conv("se_reduce", y.mean((2, 3), True)))).sigmoid()
            elif block.se_channels:
                hidden = torch.relu(conv("se_reduce", y.mean((2, 3), keepdim=True)))
                y = y * torch.clamp(conv("se_expand", hidden) + 3, 0, 6) / 6
            x = conv("project", y) + (x if block.residual else 0)
    return x.numpy()


def output_error(bench, blocks):
    conditions, graph = bench.conditions, lower(blocks)
    images = random_input(graph, conditions.batch)[..., ::-1].copy()  # not the calibration images
    expected = textbook_output(blocks, Model.untrained(graph).weights, images)
    if get_runtime(conditions.runtime).layout == "NHWC":
        images = images.transpose(0, 2, 3, 1)
        expected = expected.transpose(0, 2, 3, 1) if expected.ndim == 4 else expected
    bench.keep_only([])
    bench.load(Subject("model", "network", graph))
    output = np.frombuffer(bench.compute("model", images.tobytes()), np.float32)
    return np.linalg.norm(output - expected.ravel()) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("device", "runtime", "precision"),
    [
        *(("cpu", *pair) for pair in PAIRS),
        *(pytest.param("cuda", "torch", each, marks=NEEDS_GPU) for each in ("fp32", "fp16")),
    ],
)
def test_blocks_and_networks_give_pytorchs_output(device, runtime, precision):
    cases = {key: {"block": Block.from_key(key)} for key in BLOCKS}
    cases |= {str(arch): arch.blocks(10) for arch in NETWORKS}
    with open_bench(new_setup(TableQuery.of(device, options(runtime, precision))), ignore) as bench:
        errors = {name: output_error(bench, blocks) for name, blocks in cases.items()}
        [calls] = bench.time([Request("model", 1, 3)])
        assert bench.backend in ("CPUExecutionProvider", "XNNPACK", device)
    assert {name: e for name, e in errors.items() if not e < TOLERANCE[precision]} == {}
    assert len(calls.ms) == 3
    if precision == "int8":
        assert min(errors.values()) > 1e-4, "it ran in floating point"


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_a_software_gpu_takes_every_block_whole(precision):
    query = TableQuery.of("cpu", {"accelerator": "gpu", "precision": precision})
    with open_bench(new_setup(query), ignore) as bench:
        errors = {key: output_error(bench, {"block": Block.from_key(key)}) for key in BLOCKS}
    assert {key: e for key, e in errors.items() if not e < TOLERANCE[precision]} == {}


def test_the_onnx_files_for_arm_give_pytorchs_output():
    device, engine, conditions = new_setup(TableQuery.of("cpu", {}))
    on_arm = replace(conditions, hardware=replace(device.hardware, platform="Linux aarch64"))
    with open_bench(Setup(device, engine, on_arm), ignore) as bench:
        assert output_error(bench, NETWORKS[1].blocks(10)) < TOLERANCE["fp32"]


@pytest.mark.parametrize(("runtime", "precision"), PAIRS)
def test_a_batch_on_two_threads(runtime, precision):
    query = TableQuery.of("cpu", options(runtime, precision, batch=3, threads=2))
    with open_bench(new_setup(query), ignore) as bench:
        assert output_error(bench, NETWORKS[0].blocks(10)) < TOLERANCE[precision]


@pytest.mark.parametrize("runtime", ["onnxruntime", "torch"])
def test_fp16_files_are_right_when_the_cpu_stands_in_for_a_gpu(runtime):
    device, engine, conditions = new_setup(TableQuery.of("cpu", options(runtime)))
    with open_bench(Setup(device, engine, replace(conditions, precision="fp16")), ignore) as bench:
        assert 1e-6 < output_error(bench, NETWORKS[0].blocks(10)) < TOLERANCE["fp16"]


@pytest.mark.parametrize(("runtime", "precision"), PAIRS)
def test_profile_search_measure_and_validate(tmp_path, runtime, precision):
    made = options(runtime, precision, space=FEW, resolution=16, classes=4)
    assert lutnas.profile("cpu", **made).blocks_measured == 9
    # From here on the table, and the remembered runner, say what to use.
    result = lutnas.search("cpu", "1s", out="w")
    assert result.devices[0].verified
    assert Path(result.model).suffix == get_runtime(runtime).suffix
    assert result.input.shape == ([1, 16, 16, 3] if runtime == "litert" else [1, 3, 16, 16])
    [measured] = lutnas.measure("cpu", tmp_path / "w" / result.model)
    assert measured.conditions == result.devices[0].conditions
    checked = lutnas.validate("cpu", networks=1)
    assert (checked.networks, result.devices[0].conditions in checked.table) == (1, True)


@pytest.mark.parametrize(("style", "tolerance"), [(Style(), 1e-4), (Style(weights="int8"), 0.03)])
@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
def test_oblong_maps_groups_and_dilation(runtime, style, tolerance):
    builder = GraphBuilder()
    builder.input(Shape.image(16, 12, 9))
    builder.add("a", Conv(32, kernel=(3, 5), stride=2, activation="relu"))
    builder.add("b", Conv(24, groups=4, kernel=(3, 3), dilation=2))
    builder.add("c", Conv(48, groups=24, kernel=(3, 1), padding="valid"))
    model = replace(Model.untrained(builder.build()), own_style=style)
    images, writer = random_input(model.graph, 1), get_runtime(runtime)
    a, b, c = ([*map(torch.from_numpy, model.weights[name])] for name in "abc")
    x = functional.conv2d(torch.from_numpy(images), *a, stride=2, padding=(1, 2)).relu()
    x = functional.conv2d(x, *b, padding=2, dilation=2, groups=4)
    expected = functional.conv2d(x, *c, groups=24).numpy()
    assert model.output_shape == expected.shape
    assert evaluate(model, images) == pytest.approx(expected, abs=1e-5)

    Path("model").write_bytes(writer.write(model))
    settings = {"device": "cpu", "threads": 1, "kind": "network", "feeds": None}
    session = writer.module("session").Session("model", settings | {"shape": images.shape})
    error = session.compute(images.transpose(writer.axes)) - expected.transpose(writer.axes)
    assert np.linalg.norm(error) / np.linalg.norm(expected) < tolerance


def test_the_lite_interpreter_finds_only_prepacked_layers(tmp_path):
    model = Model.untrained(NETWORKS[0].graph(10))
    (tmp_path / "m.ptl").write_bytes(get_runtime("pytorch-mobile").write(model))
    script = (
        "from torch.jit import mobile as m; "
        "print(*m._export_operator_list(m._load_for_lite_interpreter('m.ptl')))"
    )
    operators = subprocess.check_output([LITE_PYTHON, "-c", script], text=True).split()
    layers = {name for name in operators if "conv" in name or "linear" in name}
    assert layers == {"prepacked::conv2d_clamp_run", "prepacked::linear_clamp_run"}


def test_the_slow_mobile_form_is_refused():
    script = (
        "import torch; module = torch.jit.script(torch.nn.Conv2d(3, 8, 3)); "
        "module._save_for_lite_interpreter('s.ptl')"
    )
    subprocess.run([LITE_PYTHON, "-c", script], check=True)
    with pytest.raises(lutnas.InputError, match="not prepacked"):
        lutnas.measure("cpu", "s.ptl", runner=LITE_PYTHON)


def test_int8_becomes_integer_kernels_in_onnx_runtime(tmp_path):
    import onnx
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    data = get_runtime("onnxruntime").write(Model.untrained(NETWORKS[1].graph(10), "int8"))
    onnx.checker.check_model(data, full_check=True)
    onnxruntime.InferenceSession(data, settings)
    kinds = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert {kind for kind in kinds if "Conv" in kind or "Gemm" in kind} == {"QLinearConv", "QGemm"}


def test_int8_weights_cannot_overflow_the_16_bit_sums_of_x86_without_vnni():
    import onnx

    data = get_runtime("onnxruntime").write(Model.untrained(NETWORKS[1].graph(10), "int8"))
    tensors = onnx.load_from_string(data).graph.initializer
    weights = [onnx.numpy_helper.to_array(t) for t in tensors if t.name.endswith(".weight.q")]
    largest = max(int(np.abs(each).max()) for each in weights if each.shape[1] > 1)
    assert 2 * 255 * largest < 2**15


def test_an_export_is_cached_by_its_weights(monkeypatch):
    exports = []
    monkeypatch.setattr(executorch_writer, "_export", lambda model: exports.append(1) or b"pte")
    model = Model.untrained(Block.from_key("dense-r1-i8-o24-relu").graph)
    for _ in range(2):
        executorch_writer.write(model)
    model.weights["block.conv"].bias[0] += 1
    executorch_writer.write(model)
    assert len(exports) == 2


def test_the_cache_drops_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(home, "CACHE_BYTES", 25)
    for age, name in enumerate("abc"):
        home.cached("test", name, lambda: bytes(10))
        os.utime(home.cache_folder("test") / name, (age, age))
    assert sorted(path.name for path in home.cache_folder("test").iterdir()) == ["b", "c"]


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """A stand-in CUDA driver that lists two GPUs and can run nothing."""
    (tmp_path / "cuda.c").write_text(
        "#include <stdio.h>\nint cuInit(int flags) { return 0; }\n"
        "int cuDeviceGetCount(int *count) { *count = 2; return 0; }\n"
        "int cuDeviceGet(int *device, int index) { *device = index; return 0; }\n"
        "int cuDeviceGetName(char *name, int size, int device) "
        '{ snprintf(name, size, "Stand-in %d", device); return 0; }'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "cuda.so", "cuda.c"], check=True)
    monkeypatch.setattr(local, "_CUDA_DRIVER", str(tmp_path / "cuda.so"))
    local.attached.cache_clear()
    yield
    local.attached.cache_clear()


def test_gpus_are_listed_and_default_to_torch(cli, gpu, monkeypatch):
    monkeypatch.setattr(local_engine, "check_gpu", (checked := []).append)
    assert "cuda:1  Stand-in 1" in cli("devices").out
    device, _, conditions = new_setup(TableQuery.of("cuda", {"precision": "fp16"}))
    assert (device.name, conditions.runtime, conditions.accelerator) == ("cuda:0", "torch", "gpu")
    assert checked == ["cuda:0"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cuda:2", "no cuda:2; it has cpu, cuda:0, cuda:1"),
        ("cuda --runtime tflite", "litert cannot run on cuda. Use --runtime onnxruntime or torch"),
        ("cuda --precision int8", "Use --precision fp32 or fp16"),
        ("cuda --runtime onnxruntime", "pip install onnxruntime-gpu"),
        ("cpu --precision fp16", "Use --precision fp32 or int8"),
        ("cpu --runtime executorch --precision int8", "Use --precision fp32."),
        ("cpu --runtime pytorch-mobile --runner /bin/false", "whose torch has XNNPACK"),
        ("cpu --runner python", "needs no --runner"),
    ],
)
def test_an_unsupported_combination_is_refused_before_any_work(cli, gpu, store, words, message):
    ran = cli("profile", "--device", *words.split())
    assert ran.status == 2
    assert message in ran.err
    assert not store.exists()


@pytest.mark.parametrize("runtime", ["litert", "executorch"])
def test_a_missing_runtime_names_its_install_command(cli, monkeypatch, runtime):
    monkeypatch.setattr(local_engine, "_installed", lambda distribution: None)
    ran = cli("profile", "--device", "cpu", "--runtime", runtime)
    assert ran.status == 2
    assert f"Run: {get_runtime(runtime).install}" in ran.err


@pytest.mark.parametrize("runtime", ["onnxruntime", "torch"])
def test_a_gpu_that_cannot_be_used_is_never_replaced_by_the_cpu(runtime):
    _, engine, conditions = new_setup(TableQuery.of("cpu", options(runtime)))
    absent = Processor("cuda:99", Hardware("cuda", "stand-in", ""))
    with (
        open_bench(Setup(absent, engine, conditions), ignore) as bench,
        pytest.raises(lutnas.RunError, match=r"(?i)cuda|nvidia"),
    ):
        bench.load(Subject.network(NETWORKS[0], 10))


def test_calibration_separates_launches_from_kernel_time(store):
    """On a stand-in GPU, where blocks are timed as kernels alone and launches dominate."""

    def kernels_ms(block):
        return 0.002 + block.graph.macs / 4e9

    def whole_ms(arch):
        return 0.05 + sum(
            kernels_ms(b) + 0.012 * len(b.graph.nodes) for b in arch.blocks(1000).values()
        )

    write_table(store, lone=kernels_ms, whole=whole_ms)
    archs = [Architecture.sample(load_space("mbv3-large"), 224, Random(n)) for n in range(100, 150)]
    predicted = [each.latency_ms for each in lutnas.predict("standin", map(str, archs))]
    assert predicted == pytest.approx([whole_ms(arch) for arch in archs], rel=0.02)


def test_bundled_tables_predict_at_once():
    entries = Store.at(None).listing.entries
    assert {(e.header.conditions.runtime, e.header.conditions.precision) for e in entries} == {
        pair for pair in PAIRS if "fp16" not in pair
    }
    for entry in entries:
        header, conditions = entry.header, entry.header.conditions
        arch = Architecture.largest(header.space, header.resolution)
        [result] = lutnas.predict(
            header.name, str(arch), runtime=conditions.runtime, precision=conditions.precision
        )
        assert 0 < result.low_ms < result.latency_ms


@pytest.mark.parametrize("runtime", ["litert", "onnxruntime"])
@pytest.mark.parametrize("activation", ["hswish", "silu", "relu"])
def test_int8_keeps_a_stems_faint_channels(runtime, activation):
    """As in a pretrained MobileNetV3, the next layer makes up for their being 50 times smaller."""
    keys = [f"conv-r16-i3-o16-k3-s2-{activation}", "mbconv-r8-i16-m16-o16-k3-s1-relu"]
    blocks = dict(zip(("stem", "first"), map(Block.from_key, keys), strict=True))
    weights = dict(Model.untrained(graph := lower(blocks)).weights)
    sizes = np.float32([5, *[0.1] * 15])
    stem, depthwise = weights["stem.conv"], weights["first.depthwise"]
    weights["stem.conv"] = Parameters(stem.weight * sizes[:, None, None, None], stem.bias * sizes)
    weights["first.depthwise"] = depthwise._replace(
        weight=depthwise.weight / sizes[:, None, None, None]
    )
    images, writer = random_input(graph, 1), get_runtime(runtime)
    path = Path(f"model{writer.suffix}")
    model, calibration = calibrated(Model(graph, weights, "int8"), images)
    path.write_bytes(writer.write(replace(model, calibration=calibration)))
    with open_bench(new_setup(TableQuery.of("cpu", options(runtime, "int8"))), ignore) as bench:
        bench.load(Subject("model", "file", ModelFile("file", images.shape, path)))
        output = bench.compute("model", images.transpose(writer.axes).tobytes())
    expected = textbook_output(blocks, weights, images).transpose(writer.axes).ravel()
    error = np.linalg.norm(np.frombuffer(output, np.float32) - expected) / np.linalg.norm(expected)
    assert error < 0.05


@pytest.mark.parametrize("name", ["torch", "onnxruntime", "litert"])
def test_a_dropped_session_is_freed_with_the_collector_off(name):
    runtime, model = get_runtime(name), Model.untrained(Block.from_key(BLOCKS[0]).graph, "fp32")
    Path("model").write_bytes(runtime.write(model))
    settings = CONDITIONS.settings | {"device": "cpu", "kind": "block", "shape": model.input_shape}
    settings["feeds"] = None
    script = (
        "import gc, runpy, weakref; gc.disable()\n"
        f"names = runpy.run_path({str(runtime.session_script)!r})\n"
        f"session = names['Session']('model', {settings})\n"
        "session.call(); watch = weakref.ref(session); del session; assert watch() is None"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
