"""`measure` on files that we did not write."""

import csv
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from graphs import conv_onnx, conv_tflite, text_onnx, write_onnx
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic

import lutnas
from lutnas import InputError
from lutnas.runtimes.description import Declared
from lutnas.runtimes.feeds import Shapes

IMAGE = Declared("image", ("n", 3, "h", "w"), "float32")
FIXED = Declared("fixed", (1, 3, 8, 8), "float32")
IDS, MASK = (Declared(name, ("n", "length"), "int64") for name in ("ids", "mask"))


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.words = torch.nn.Conv2d(1, 8, 3), torch.nn.Embedding(4, 8)

    def forward(self, grey, ids):
        return self.conv(grey).relu().mean() + self.words(ids).mean()


@pytest.mark.parametrize(
    ("inputs", "options", "shapes"),
    [
        ([IMAGE], (None, 32, None), [(1, 3, 32, 32)]),
        ([IMAGE._replace(shape=("", "", "", 3))], (None, 32, 4), [(4, 32, 32, 3)]),
        ([IMAGE], ("2, 3, 8, 16", 32, None), [(2, 3, 8, 16)]),
        ([FIXED, IMAGE], ("1x3x4x4", None, None), [(1, 3, 8, 8), (1, 3, 4, 4)]),
        ([IDS, MASK], ({"mask": [2, 7]}, None, None), [(2, 7), (2, 7)]),
        ([IDS._replace(name="a=b:0")], ("a=b:0=[1,5]", None, None), [(1, 5)]),
    ],
)
def test_open_dimensions_are_filled(inputs, options, shapes):
    assert [feed.shape for feed in Shapes.of(*options).feeds(inputs)] == shapes


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ([IMAGE], (None, None, None), "'image' (nx3xhxw) has an open shape"),
        ([IDS], (None, 32, None), "--shape ids=1x256."),
        ([IMAGE._replace(shape=(1, 3, 32, "w"))], (None, 32, None), "open shape"),
        ([IMAGE, IMAGE._replace(name="b", shape=(1, 3, "y", "x"))], (None, 32, None), "open shape"),
        ([FIXED], (None, None, 8), "--batch is 8"),
        ([IMAGE], ("2x3x8x8", None, 8), "--batch is 8"),
        ([FIXED], ("1x3x9x9", None, None), "cannot be 1x3x9x9"),
        ([IDS], ("1x3:float32", None, None), "takes int64"),
        ([IDS, MASK], ("1x3", None, None), "Name each"),
        ([IMAGE], ("1x3x0x8", None, None), "is not a shape"),
        ([IMAGE], ("1x3x99999x99999", None, None), "a tensor may have"),
    ],
)
def test_shapes_that_are_unclear_or_wrong_are_refused(inputs, options, words):
    with pytest.raises(InputError, match=re.escape(words)):
        Shapes.of(*options).feeds(inputs)


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_it_runs_the_shape_that_it_prints(suffix):
    """The memory shows what ran: the output alone is 34 MB."""
    is_onnx, name = suffix == "onnx", f"open.{suffix}"
    conv_onnx(name, ["n", 3, "h", "w"]) if is_onnx else conv_tflite(name, [-1, -1, -1, 3])
    [small] = lutnas.measure("cpu", name, resolution=16)
    [large] = lutnas.measure("cpu", name, resolution=256, batch=4)
    assert large.inputs[0].shape == ([4, 3, 256, 256] if is_onnx else [4, 256, 256, 3])
    assert large.peak_memory_mb - small.peak_memory_mb > 30
    assert "batch 4" in large.conditions


def test_integer_inputs_and_the_precision_come_from_the_file(cli):
    text_onnx("text.onnx")
    conv_onnx("half.onnx", [1, 3, 16, 16], np.float16)
    quantize_dynamic(conv_onnx("float.onnx", [1, 3, 16, 16]), "int8.onnx")
    files = ["text.onnx", "half.onnx", "int8.onnx", "float.onnx"]
    ran = cli("measure", "--device", "cpu", *files, "--shape", "ids=2x5", "--json")
    assert [each["precision"] for each in ran.json] == ["fp32", "fp16", "int8", "fp32"]
    assert all(each["precision"] in each["conditions"] for each in ran.json)
    assert ran.json[0]["inputs"][1] == {"name": "types", "shape": [2, 5], "dtype": "int64"}
    assert "no input 'idz'" in cli("measure", "--device", "cpu", *files, "--shape", "idz=1").err
    assert not Path("lut_data").exists()


def test_pytorchs_files(cli):
    example = torch.zeros(2, 1, 8, 8), torch.zeros(1, 5, dtype=torch.int64)
    open_batch = {"grey": {0: torch.export.Dim("n")}, "ids": None}
    torch.export.save(torch.export.export(Pair(), example, dynamic_shapes=open_batch), "a.pt2")
    torch.jit.trace(Pair(), example).save("a.torchscript")
    shapes = {"grey": (3, 1, 8, 8)}, ["ids=1x5:int64", "grey=3x1x8x8"]
    for name, shape in zip(["a.pt2", "a.torchscript"], shapes, strict=True):
        [found] = lutnas.measure("cpu", name, shape=shape, breakdown=True)
        assert [(e.name, e.shape[0], e.dtype) for e in found.inputs] == [
            ("grey", 3, "float32"),
            ("ids", 1, "int64"),
        ]
        assert sum("conv" in each.kind for each in found.operators) == 1
    torch.jit.script(Pair().conv).save("grey.pt")
    assert "It was fed 1x3x224x224" in cli("measure", "--device", "cpu", "grey.pt").err
    for is_zip in (True, False):
        torch.save(Pair().state_dict(), "weights.pth", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(InputError, match=r"weights and no graph(.|\n)*torch.export"):
            lutnas.measure("cpu", "weights.pth")


def test_a_breakdown_goes_to_the_screen_a_csv_and_the_report(cli):
    conv_tflite("=odd.tflite", [1, 64, 64, 3], with_argmax=True)
    ran = cli("measure", "--device", "cpu", "=odd.tflite", "--csv", "ops.csv")
    assert re.search(r"arg max \(off the delegate\) +x1", ran.out)
    conv, argmax = csv.DictReader(Path("ops.csv").read_text().splitlines())
    assert (conv["delegated"], argmax["delegated"], argmax["operator"]) == ("True", "False", "best")
    assert ("Convolution" in conv["kind"], conv["file"]) == (True, "'=odd.tflite")
    assert (conv["label"], conv["shape"], conv["stage"]) == (
        "convolution 3x3",
        "1x64x64x32",
        "64x64",
    )
    assert float(conv["share"]) + float(argmax["share"]) == pytest.approx(100)

    conv_onnx("a.onnx", [1, 3, 64, 64], then=["Relu", "Exp", "Sin", "Exp"])
    [found] = lutnas.measure("cpu", "a.onnx", breakdown=True)
    counts = {each.kind: each.count for each in found.kinds}
    assert (counts["Conv"], counts["Exp"], "Relu" in counts) == (1, 2, False)
    lutnas.write_report("cpu")
    assert "These fell off the delegate: arg max." in (page := Path("report.html").read_text())
    assert "a.onnx on cpu" in page


def test_a_runtime_with_no_profiler_is_timed_but_not_broken_down(cli):
    lutnas.search(macs="1G", space="mbv3-compact", resolution=16, runtime="executorch", out=".")
    assert lutnas.measure("cpu", "model.pte")[0].inputs[0].shape == [1, 3, 16, 16]
    ran = cli("measure", "--device", "cpu", "model.pte", "--breakdown")
    assert (ran.status, "executorch tells no operator's time" in ran.err) == (2, True)


def test_weights_are_read_only_from_the_models_folder():
    Path("own").mkdir()
    model = conv_onnx("own/a.onnx", [1, 3, 8, 8], save_as_external_data=True, location="w")
    [found] = lutnas.measure("cpu", model)
    assert found.file_mb * 1e6 == pytest.approx(model.stat().st_size + 32 * 27 * 4)
    Path("own/w").rename("w")
    with pytest.raises(InputError, match="'w', which is missing"):
        lutnas.measure("cpu", model)
    Path("own/w").symlink_to("../w")
    for location in ["w", "../w", str(Path("w").resolve())]:
        proto = onnx.load(model, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = location
        model.write_bytes(proto.SerializeToString())
        with pytest.raises(InputError, match="outside its folder"):
            lutnas.measure("cpu", model)


def _doubling(path):
    def calls(n, count):
        return [
            helper.make_node(f"f{n}", [f"v{k}"], [f"v{k + 1}"], domain="own") for k in range(count)
        ]

    functions = [
        helper.make_function("own", f"f{n}", ["v0"], ["v2"], calls(n + 1, 2), []) for n in range(40)
    ]
    write_onnx(path, calls(0, 1), {"v0": [1]}, functions=functions)


def _nested(path):
    def field(number, data):
        size = len(data) & 127 | 128, len(data) >> 7
        return bytes([number << 3 | 2, *size]) + data

    graph = b""
    for _ in range(500):
        graph = field(1, field(5, field(6, graph)))
    Path(path).write_bytes(field(7, graph))


def _terabyte(path):
    nodes = [
        helper.make_node("ConstantOfShape", ["s"], ["c"]),
        helper.make_node("Add", ["x", "c"], ["y"]),
    ]
    write_onnx(path, nodes, {"x": [1]}, {"s": np.array([2**19, 2**19])})


def _oversized(path):
    with open(path, "wb") as file:
        file.truncate(2**31)


def _text_input(path):
    write_onnx(path, [helper.make_node("Identity", ["x"], ["y"])], {"x": (TensorProto.STRING, [1])})


@pytest.mark.parametrize("command", ["measure", "predict"])
@pytest.mark.parametrize(
    ("write", "words"),
    [
        (_doubling, "over 100,000 operators"),
        (_nested, "nested too deeply"),
        (_terabyte, "524288x524288"),
        (_oversized, "over 2 GB"),
        (_text_input, "takes text"),
    ],
)
def test_a_monstrous_model_is_refused_before_a_runtime_sees_it(cli, command, write, words):
    write("a.onnx")
    ran = cli(command, "--device", "cpu", "a.onnx")
    assert (ran.status, words in ran.err) == (2, True), ran.err


@pytest.mark.parametrize("name", ["a.onnx", "a.tflite", "a.pt"])
def test_a_file_that_is_cut_short_is_refused(name):
    conv_onnx("a.onnx", [1, 3, 8, 8])
    conv_tflite("a.tflite", [1, 8, 8, 3])
    torch.jit.script(Pair().conv).save("a.pt")
    whole = Path(name).read_bytes()
    for length in range(9, len(whole) - 64, len(whole) // 9):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{name}: .*again"):
            lutnas.measure("cpu", name)


def test_files_of_two_runtimes_are_measured_together(cli):
    files = [conv_onnx("a.onnx", [1, 3, 8, 8]), conv_tflite("b.tflite", [1, 8, 8, 3])]
    files.append(conv_onnx("c.onnx", [1, 3, 9, 9]))
    rows = cli("measure", "--device", "cpu", *files, "--csv", "all.csv", "--json").json
    assert [each["file"] for each in rows] == ["a.onnx", "b.tflite", "c.onnx"]
    assert [each["conditions"].split()[0] for each in rows] == [
        "onnxruntime",
        "litert",
        "onnxruntime",
    ]
    assert all(each["file"] in Path("all.csv").read_text() for each in rows)
