"""Our files, as the makers' own compilers and checkers see them. No NPU runs them."""

import platform
from dataclasses import replace
from functools import cache
from pathlib import Path

import onnx
import pytest
from onnxruntime.tools.mobile_helpers import usability_checker
from onnxruntime.tools.onnx_model_utils import optimize_model

from lutnas.graph.familiarity import with_familiarity
from lutnas.graph.ops import Conv
from lutnas.runtimes import get_runtime
from lutnas.runtimes.litert.flatbuffer import Code
from lutnas.runtimes.litert.reader import subgraphs
from lutnas.runtimes.model import ONE_MEAN, ONE_STD, Card, Model, with_integer_ends
from lutnas.runtimes.model_format import ModelFormat
from lutnas.runtimes.onnx.session import ort
from lutnas.runtimes.quantise import for_writing
from lutnas.spaces import load_space

DONORS = load_space("donors")
QUALCOMM_CHIPS = {"8 Gen 2": "43", "778G": "35", "888": "30"}
# By the rules in LiteRT's nnapi_delegate.cc, and NNAPI's own for the types of weights.
NNAPI_TAKES = {
    *(Code.QUANTIZE, Code.DEQUANTIZE, Code.CONV_2D, Code.DEPTHWISE_CONV_2D, Code.ADD, Code.MUL),
    *(Code.LOGISTIC, Code.MEAN, Code.PAD, Code.RESHAPE),
}


@pytest.fixture(params=["whole", "rewritten"])
def form(request):
    return request.param


@pytest.fixture(params=[donor.name for donor in DONORS.donors])
def graph(request, form):
    chain = DONORS.chain(request.param, 64)
    if form == "whole":
        return with_familiarity(chain.whole.graph(10))
    in_turn = [list(offer)[number % len(offer)] for number, offer in enumerate(chain.options)]
    in_turn[-1] = next(iter(chain.ends[-1]), in_turn[-1])
    return chain.architecture(in_turn).graph(10)


def written(graph, runtime, precision):
    format = ModelFormat.given({"runtime": runtime, "precision": precision})
    return get_runtime(runtime).write(format.applied_to(Model.untrained(graph)))


@cache
def qualcomm():
    import onnxruntime_qnn as qnn

    ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    devices = [each for each in ort.get_ep_devices() if each.ep_name == qnn.get_ep_name()]
    return devices, qnn.get_qnn_htp_path()


def compiled_for(chip, content):
    """Return the operators that are left once Qualcomm's compiler has taken what it can."""
    devices, library = qualcomm()
    target = Path(f"{chip}.onnx").absolute()
    options = ort.SessionOptions()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(target))
    options.add_session_config_entry("ep.context_embed_mode", "1")
    options.add_provider_for_devices(devices, {"backend_path": library, "soc_model": chip})
    ort.InferenceSession(content, options)
    return [node.op_type for node in onnx.load(target).graph.node]


ON_X86_LINUX = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="Qualcomm's compiler is for x86-64 Linux",
)


@ON_X86_LINUX
def test_qualcomms_npus_take_int8_in_one_part(graph):
    content = written(graph, "onnxruntime", "int8")
    for chip in QUALCOMM_CHIPS.values():
        # By default it leaves the conversions of the input and the output to the CPU.
        assert compiled_for(chip, content) == ["QuantizeLinear", "EPContext", "DequantizeLinear"]


@ON_X86_LINUX
def test_integer_ends_leave_nothing_to_the_cpu():
    graph = DONORS.chain("mobilenetv3_small", 64).whole.graph(2)
    model, calibration = for_writing(Model.untrained(graph, "int8"))
    card = Card("name", "1", "", ["a", "b"], ONE_MEAN, ONE_STD)
    model = with_integer_ends(replace(model, calibration=calibration, card=card))
    assert compiled_for("30", get_runtime("onnxruntime").write(model)) == ["EPContext"]


def test_nnapi_and_core_ml_take_fp32_in_one_part(graph):
    Path("model.onnx").write_bytes(written(graph, "onnxruntime", "fp32"))
    optimize_model(Path("model.onnx"), Path("basic.onnx"))
    model = onnx.shape_inference.infer_shapes(onnx.load("basic.onnx"))
    findings = [usability_checker.check_nnapi_partitions(model, True)]
    for format in ("neuralnetwork", "mlprogram"):
        rules = f"coreml_supported_{format}_ops.md"
        findings.append(usability_checker.check_coreml_partitions(model, True, rules))
    assert [(each.num_partitions, each.unsupported_ops) for each in findings] == [(1, set())] * 3


def test_int8_in_litert_has_only_what_nnapi_takes(graph):
    [subgraph] = subgraphs(written(graph, "litert", "int8"))
    assert {node.code for node in subgraph.nodes} <= NNAPI_TAKES


def test_apples_converter_keeps_every_convolution(graph):
    from coremltools.proto import Model_pb2

    layers = Model_pb2.Model.FromString(written(graph, "coreml", "fp32")).neuralNetwork.layers
    kinds = [layer.WhichOneof("layer") for layer in layers]
    assert kinds.count("convolution") == sum(isinstance(n.op, Conv) for n in graph.nodes)
    assert "custom" not in kinds
