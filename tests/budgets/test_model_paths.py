"""`measure` times the signature and the branch that an app will run, or asks which that is."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import conv_onnx, write_onnx
from onnx import TensorProto, ValueInfoProto, helper
from onnx.helper import make_node
from steered import RATE, gated_onnx, gated_tflite, looping_tflite, onnx_if, signed_tflite

import lutnas
from lutnas import InputError
from lutnas.runtimes.description import Declared
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import fed_files, runtime_of_file
from lutnas.runtimes.onnx.session import ort

IMAGE = [1, 3, 8, 8]


def kinds_run(path, **options):
    [found] = lutnas.measure("cpu", path, breakdown=True, **options)
    return {each.kind for each in found.operators}


def steering_of(path, *shapes):
    files = [(str(path), runtime_of_file(Path(path)))]
    [file] = fed_files(files, Shapes.of(shapes, None, None))
    return file.description.steering


@pytest.mark.parametrize("is_listed_backwards", [False, True])
def test_the_default_signature_or_the_chosen_one_runs(cli, is_listed_backwards):
    """The memory shows what was timed: the default's input is 16 MB."""
    signed_tflite("a.tflite", {"embed": 4, "serving_default": 2048}, is_listed_backwards)
    [default] = lutnas.measure("cpu", "a.tflite", breakdown=True)
    [helper] = lutnas.measure("cpu", "a.tflite", breakdown=True, signature="embed")
    assert default.peak_memory_mb - helper.peak_memory_mb > 15
    for found, name in ((default, "serving_default"), (helper, "embed")):
        assert (found.signature, found.inputs[0].name) == (name, f"{name}_x")
        assert [each.name for each in found.operators] == [f"{name}_best"]
    ran = cli("measure", "--device", "cpu", "a.tflite", "--signature", "embed")
    assert "signature embed, fed embed_x 4x4" in ran.out


@pytest.mark.parametrize("command", ["measure", "predict"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.tflite", "'encode', 'decode', and none is the default. Choose one with --signature"),
        ("a.tflite --signature x", "no signature 'x'. Give --signature as one of 'encode'"),
        ("a.onnx --signature encode", "--signature is for LiteRT files"),
        ("a.onnx", "the values of 'rate'"),
        ("a.onnx --input x=1", "--input rate=NUMBER"),
        ("a.onnx --input rat=1", "There is no input 'rat'"),
        ("a.onnx --input 16000", "Name each"),
        ("a.onnx --input rate=1 --input rate=2", "twice"),
        ("a.onnx --input rate=1.5", "takes int64"),
        ("a.onnx --input rate=1,2", "cannot be 2"),
        ("a.onnx --input rate=", "no numbers"),
        ("a.onnx --input x=cat.jpg", "numpy.save"),
        ("a.onnx --input x=gone.npy", "Cannot read gone.npy"),
        ("a.onnx --input x=junk.npy", "no whole array"),
    ],
)
def test_what_is_unclear_is_asked_for(cli, command, words, message):
    signed_tflite("a.tflite", {"encode": 4, "decode": 4})
    gated_onnx("a.onnx")
    Path("junk.npy").write_text("junk")
    ran = cli(command, "--device", "cpu", *words.split())
    assert (ran.status, message in ran.err) == (2, True), ran.err


def test_the_given_values_choose_the_branch():
    gated_onnx("a.onnx")
    np.savez("real.npz", x=np.ones(IMAGE), rate=16000)
    assert kinds_run("a.onnx", input="real.npz") == {"Equal", "Sin"}
    assert kinds_run("a.onnx", input={"rate": 8000}) == {"Equal", "Cos"}
    gated_tflite("a.tflite")
    with pytest.raises(InputError, match="--input is_full=NUMBER"):
        lutnas.measure("cpu", "a.tflite")
    assert kinds_run("a.tflite", input="is_full=true") == {"ARG_MAX"}


@pytest.mark.parametrize(
    ("declared", "shape", "values", "fed"),
    [
        (Declared("x", (2,), "int32"), None, "x=7", np.int32([7, 7])),
        (Declared("x", ("n",), "float32"), None, "1,2,3", np.float32([1, 2, 3])),
        (Declared("x", (1, "n"), "int64"), "1x2", "x=7", np.int64([[7, 7]])),
        (Declared("x", (), "bool"), None, {"x": [True]}, np.array(True)),
        (Declared("x", None, "float32"), None, "x=[[1,2]]", np.int64([[1, 2]])),
        (Declared("x", None, "float32"), None, {"x": np.eye(2)}, np.eye(2, dtype=np.float32)),
    ],
)
def test_values_take_the_inputs_shape_and_type(declared, shape, values, fed):
    [feed] = Shapes.of(shape, None, None, values).feeds([declared])
    np.testing.assert_array_equal(feed.array(), fed, strict=True)


def _loop(turns, condition):
    """Its body negates `x`, and goes on while `condition`: its own, or that `x` is positive."""
    typed = [("n", TensorProto.INT64), ("go", TensorProto.BOOL), ("a", TensorProto.FLOAT)]
    nodes = [
        make_node("Neg", ["a"], ["b"]),
        make_node("Greater", ["a", "zero"], ["is_positive"]),
        make_node("Identity", [condition], ["on"]),
    ]
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in typed]
    body = helper.make_graph(nodes, "body", inputs, [ValueInfoProto(name=n) for n in ("on", "b")])
    return make_node("Loop", [turns, "yes", "x"], ["y"], body=body)


def _if_nonzero(name):
    return [make_node("Cast", [name], ["test"], to=TensorProto.BOOL), onnx_if("test")]


@pytest.mark.parametrize(
    ("nodes", "branches", "sizes"),
    [
        ([make_node("ReduceMax", ["x"], ["most"]), *_if_nonzero("most")], ("x",), ()),
        ([make_node("Size", ["x"], ["size"]), *_if_nonzero("size")], (), ()),
        (
            [
                make_node("NonZero", ["x"], ["z"]),
                make_node("Size", ["z"], ["n"]),
                *_if_nonzero("n"),
            ],
            ("x",),
            ("x",),
        ),
        ([make_node("choose", ["rate", "x"], ["y"], domain="own")], ("rate",), ()),
        ([make_node("choose", ["three", "x"], ["y"], domain="own")], (), ()),
        ([_loop("rate", "go")], ("rate",), ()),
        ([_loop("three", "go")], (), ()),
        ([_loop("three", "is_positive")], ("x",), ()),
        ([make_node("Slice", ["x", "three", "rate"], ["y"])], (), ("rate",)),
    ],
)
def test_only_the_inputs_whose_values_matter_are_found(nodes, branches, sizes):
    choose = helper.make_function("own", "choose", ["n", "x"], ["y"], _if_nonzero("n"), [])
    weights = {"three": 3, "yes": True, "zero": np.float32(0)}
    write_onnx("a.onnx", nodes, {"x": [1], "rate": RATE}, weights, [choose])
    assert steering_of("a.onnx") == (branches, sizes)


def test_an_ort_file_is_looked_into():
    options = ort.SessionOptions()
    options.optimized_model_filepath = "a.ort"
    ort.InferenceSession(gated_onnx("a.onnx"), options)
    assert steering_of("a.ort").branches == ("rate",)


def test_a_litert_loop_needs_values_only_if_they_count_its_turns():
    assert lutnas.measure("cpu", looping_tflite("fixed.tflite", turns=3))[0].latency_ms > 0
    with pytest.raises(InputError, match=r"--input turns=NUMBER$"):
        lutnas.measure("cpu", looping_tflite("open.tflite"))


def test_work_that_a_made_up_image_sets_is_timed_but_passes_no_gate():
    write_onnx("a.onnx", [make_node("NonZero", ["x"], ["y"])], {"x": IMAGE})
    assert lutnas.measure("cpu", "a.onnx", size="1MB")[0].missed == []
    with pytest.raises(InputError, match=re.escape("--input x=FILE.npy")):
        lutnas.measure("cpu", "a.onnx", latency="1s")
    np.save("real.npy", np.ones(IMAGE))
    assert lutnas.measure("cpu", "a.onnx", latency="9s", input=Path("real.npy"))[0].missed == []
    write_onnx("b.onnx", [make_node("ConstantOfShape", ["n"], ["y"])], {"n": (RATE[0], [1])})
    with pytest.raises(InputError, match="how much work it does depends on the values of 'n'"):
        lutnas.measure("cpu", "b.onnx")


class Gated(torch.nn.Module):
    def forward(self, x, rate):
        return x.sin() if rate == 16000 else x.cos()


class Repeated(torch.nn.Module):
    def forward(self, x, rate):
        for _ in range(int(rate)):
            x = x.sin()
        return x


class EarlyExit(torch.nn.Module):
    def forward(self, x, rate):
        return x if x.max().item() > 0.9 else x * rate


class Unsteered(torch.nn.Module):
    def forward(self, x, rate):
        assert x.min() >= 0
        x, side = self.measured(x)
        for _ in range(side):
            x = x.sin() if x.dim() == 4 else x.cos()
        return x * float(rate)

    def measured(self, x) -> tuple[torch.Tensor, int]:
        return x, x.size(2)


class Conditional(torch.nn.Module):
    def forward(self, x, rate):
        return torch.cond(rate.sum() == 16000, lambda y: y.sin(), lambda y: y.cos(), (x,))


class Counted(torch.nn.Module):
    def forward(self, x, rate):
        def step(done, y):
            return done + 1, y.sin()

        return torch.while_loop(lambda done, _: done < rate, step, (torch.tensor(0), x))[1]


@pytest.mark.parametrize(
    ("module", "branches"),
    [(Gated, ("rate",)), (Repeated, ("rate",)), (EarlyExit, ("x",)), (Unsteered, ())],
)
def test_torchscripts_branches_are_found(module, branches):
    torch.jit.script(module()).save("a.pt")
    assert steering_of("a.pt", "x=1x3x8x8", "rate=1") == (branches, ())


def test_torchscript_is_given_its_values():
    torch.jit.script(Gated()).save("a.pt")
    assert "aten::sin" in kinds_run("a.pt", shape="1x3x8x8", input="rate=16000")


@pytest.mark.parametrize("module", [Conditional, Counted])
def test_an_exported_programs_branches_are_found(module):
    program = torch.export.export(module(), (torch.ones(IMAGE), torch.tensor(2)))
    torch.export.save(program, "a.pt2")
    assert steering_of("a.pt2") == (("rate",), ())


def test_executorchs_branches_are_found():
    from executorch.exir import to_edge

    program = torch.export.export(Conditional(), (torch.ones(IMAGE), torch.tensor(2)))
    Path("a.pte").write_bytes(to_edge(program).to_executorch().buffer)
    assert steering_of("a.pte").branches == ("input1",)


@pytest.mark.parametrize("command", ["measure", "predict"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--precision int8", "a.onnx is fp32, and --precision does not convert it"),
        ("--resolution 32", "--resolution does not resize it"),
        ("--classes 10", "Leave out --classes"),
        ("--space mbv3-small", "Leave out --space"),
        ("--agent a.onnx", "Leave out --agent"),
        ("--runtime-lib a.onnx", "Leave out --runtime-lib"),
    ],
)
def test_an_option_that_changes_nothing_for_a_file_is_refused(cli, command, words, message):
    ran = cli(command, "--device", "cpu", conv_onnx("a.onnx", IMAGE), *words.split())
    assert (ran.status, message in ran.err) == (2, True), ran.err


def test_no_gate_is_passed_at_a_guessed_size():
    torch.jit.trace(torch.nn.Conv2d(3, 4, 1), torch.ones(IMAGE)).save("a.pt")
    with pytest.raises(InputError, match="does not record its input's size"):
        lutnas.measure("cpu", "a.pt", latency="1s")
    [found] = lutnas.measure("cpu", "a.pt", latency="1s", resolution=8)
    assert (found.inputs[0].shape, found.missed) == (IMAGE, [])


def test_a_damaged_archive_of_values_is_refused():
    np.savez_compressed("a.npz", x=np.arange(24.0))
    data = Path("a.npz").read_bytes()
    Path("a.npz").write_bytes(data[:55] + b"\xff" * 10 + data[65:])
    with pytest.raises(InputError, match="holds no whole array"):
        lutnas.measure("cpu", conv_onnx("a.onnx", IMAGE), input="a.npz")
