"""The importer, against timm's own networks and against the ways in which exporters spell them."""

import json
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
import real_timm
import torch
from onnx import helper
from pictures import as_onnx, conv, randomised
from safetensors.torch import save_file
from torch import nn

from lutnas import InputError
from lutnas.images.views import MEAN, STD, normalised
from lutnas.nas.pretrained import checkpoints
from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.modules import exported
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.unfold import unfolded
from lutnas.runtimes.pytorch.module import evaluate
from lutnas.spaces import Block, Domain, load_space
from lutnas.spaces.donors import DonorSpace

FAMILIES = {  # and the kinds of block in each one's body
    "mobilenetv2_050": {"mbconv"},
    "mobilenetv3_small_050": {"mbconv"},
    "mobilenetv4_conv_small_035": {"conv", "mbconv", "layers"},
    "tf_efficientnet_b0": {"mbconv", "layers"},
    "regnety_002": {"layers"},
    "resnet10t": {"conv", "basic", "layers"},
    "resnet18d": {"conv", "basic", "layers"},
    "lcnet_035": {"layers"},
    "ghostnet_050": {"layers"},
    "mnasnet_small": {"mbconv", "layers"},
    "ese_vovnet19b_slim_dw": {"conv", "layers"},
}
IMAGES = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(1))
IMAGES += torch.tensor([-1.0, 0, 0.5, 1]).view(4, 1, 1, 1)


def as_supernet(donor, weights, is_frozen=True):
    space = DonorSpace.of((donor,), (64,))
    supernet = Supernet(Domain(space, 64, 7), is_frozen=is_frozen)
    supernet.take(weights)
    return supernet, space.chain(donor.name, 64, 7).whole


def assert_matches(source, net, images=IMAGES, own_images=IMAGES):
    donor, weights, _ = read_donor(str(source))
    supernet, whole = as_supernet(donor, weights)
    with torch.no_grad():
        wanted = net(own_images)
    assert wanted.std(0).mean() > 1e-3, "the outputs ignore the images"
    torch.testing.assert_close(supernet(whole, images), wanted, atol=1e-4, rtol=0)
    return donor


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_of_timms_imports_and_matches(name):
    net = real_timm.random_network(name)
    net.pretrained_cfg |= {"mean": MEAN, "std": STD}
    donor = assert_matches(exported(net), net)
    body = [b for b, at in zip(donor.blocks, donor.positions, strict=True) if ".block" in at]
    assert {block.kind for block in body} == FAMILIES[name]
    assert [Block.from_key(block.key) for block in donor.blocks] == list(donor.blocks)


@pytest.mark.parametrize("name", checkpoints.architectures())
def test_a_built_in_checkpoint_is_read_without_timm(name, monkeypatch):
    net = real_timm.random_network(name)
    folder = real_timm.save_checkpoint(net, name, Path("checkpoint"))
    monkeypatch.setitem(sys.modules, "timm", None)
    assert_matches(folder, net)
    assert_matches((folder / "model.safetensors").rename("unnamed.safetensors"), net)


def test_the_data_is_what_the_importer_finds():
    stored = tomllib.loads(Path(checkpoints.__file__).with_name("timm.toml").read_text())
    assert stored["mobilenetv3_small_100"] == real_timm.described("mobilenetv3_small_100")
    known = [each.blocks for each in checkpoints.architectures().values()]
    assert all(donor.blocks in known for donor in load_space("donors").donors)


def test_any_other_checkpoint_needs_timm(monkeypatch):
    net = real_timm.random_network("tf_mobilenetv3_small_100")
    folder = real_timm.save_checkpoint(net, "tf_mobilenetv3_small_100", Path("checkpoint"))
    settings = {"input_size": [3, 64, 64], "mean": MEAN, "std": STD}
    config = {"architecture": "tf_mobilenetv3_small_100", "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    assert_matches(folder, net)
    save_file(net.state_dict() | {"extra": torch.ones(1)}, "lcnet_035.safetensors")
    with pytest.raises(InputError, match="other shapes than those of lcnet_035"):
        read_donor("lcnet_035.safetensors")
    # Its tensors are those of the built-in network, whose padding differs.
    save_file(net.state_dict(), "tf_mobilenetv3_small_100.safetensors")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="pip install timm"):
        read_donor("tf_mobilenetv3_small_100.safetensors")


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(*layers, before=(), after=()):
    stem = [conv(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()]
    end = [conv(8, 16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 7)]
    torch.manual_seed(0)
    return randomised(nn.Sequential(*before, *stem, *layers, *end, *after)).eval()


@pytest.mark.parametrize(
    ("function", "activation"),
    [
        (lambda x: x * nn.functional.relu6(x + 3) / 6, "hswish"),
        (lambda x: nn.functional.hardsigmoid(x) * x, "hswish"),
        (lambda x: x * x.sigmoid(), "silu"),
        (lambda x: x.relu().clamp(max=6), "relu6"),
    ],
)
def test_an_activation_is_known_however_it_is_spelled(function, activation):
    net = around(conv(8, 8, 3), Lambda(function))
    assert assert_matches(as_onnx(net, "own.onnx"), net).blocks[1].activation == activation


def test_a_model_as_keras_exports_it():
    """Channels last, a normalisation of its own, explicit padding, and a softmax."""
    first = Lambda(lambda x: ((x - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2))
    layers = [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(8, 8, 3, 2), nn.ReLU()]
    net = around(*layers, before=[first], after=[nn.Softmax(1)])
    path = as_onnx(net, "own.onnx", shape=(1, 64, 64, 3), mean=[0] * 3, std=[1] * 3)
    pixels = torch.rand(4, 3, 64, 64) * torch.rand(4, 3, 1, 1)
    donor = assert_matches(path, net[:-1], normalised(pixels), pixels.permute(0, 2, 3, 1))
    assert donor.blocks[1].key.endswith("conv8.k3.s2.same.relu")


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (nn.LeakyReLU(), "it has the operator LeakyRelu, at"),
        (nn.Upsample(scale_factor=2), "it has the operator Resize"),
        (Lambda(lambda x: x * x), "an unknown activation, made of .*Mul"),
        (nn.Conv2d(8, 8, 3, padding=2), "Conv with padding of its own kind"),
        (nn.AvgPool2d(3, 1, 1), "our copy of it gives other outputs"),  # it counts its padding
    ],
)
def test_what_cannot_be_lowered_is_named(layer, cause):
    with pytest.raises(InputError, match=f"own.onnx cannot be a donor: .*{cause}"):
        read_donor(as_onnx(around(layer), "own.onnx"))


def test_a_file_that_is_no_classifier_is_refused():
    Path("cut.onnx").write_bytes(Path(as_onnx(around(), "own.onnx")).read_bytes()[:300])
    with pytest.raises(InputError, match="cut short"):
        read_donor("cut.onnx")
    with pytest.raises(InputError, match="gives 1x8x32x32 values"):
        read_donor(as_onnx(around()[:3], "maps.onnx"))
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 5]) for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", ends[:1], ends[1:])
    onnx.save(helper.make_model(graph), "flat.onnx")
    with pytest.raises(InputError, match="Give a classifier of one RGB image"):
        read_donor("flat.onnx")


def test_unfolded_weights_hold_with_the_statistics_of_a_batch():
    net = around(conv(8, 8, 3), nn.BatchNorm2d(8), nn.Hardswish())
    donor, _, folded = read_donor(as_onnx(net, "own.onnx"))
    supernet, whole = as_supernet(donor, unfolded(folded, IMAGES), is_frozen=False)
    wanted = evaluate(folded, IMAGES.numpy())
    np.testing.assert_allclose(supernet(whole, IMAGES), wanted, atol=1e-4)
