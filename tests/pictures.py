"""Small data sets and pretrained networks, made on the spot."""

import json
import warnings

import numpy as np
import onnx
import torch
from PIL import Image
from standins import TINY
from torch import nn

COLOURS = {"blue": (40, 60, 200), "grün": (40, 200, 60), "red one": (200, 40, 60)}
QUICK = {"space": TINY, "resolution": 16, "steps": 6, "warmup_steps": 4, "batch": 4, "mu": 2}
QUICK |= {"teacher": "none"}  # the tests cannot download one


def write_classes(folder, each, seed=0, side=20):
    """Noisy patches of colour, which a network learns in a few dozen steps."""
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = np.clip(rng.normal(colour, 50, (side, side + 4, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def flags(options):
    return [word for k, value in options.items() for word in (f"--{k.replace('_', '-')}", value)]


def as_onnx(net, path, shape=(1, 3, 64, 64), **notes):
    """Export with torch's older exporter, which is far quicker, and spells things its own way."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net.eval(), (torch.zeros(shape),), str(path), dynamo=False)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: json.dumps(each) for key, each in notes.items()})
    onnx.save(model, path)
    return str(path)


def conv(inputs, outputs, kernel=1, stride=1, groups=1, bias=False):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)


def randomised(module):
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in (layer.bias, layer.running_mean):
                nn.init.normal_(tensor, 0, 0.3)
    return module


class Excite(nn.Module):
    def __init__(self, channels, hidden):
        super().__init__()
        self.conv_reduce = conv(channels, hidden, bias=True)
        self.conv_expand = conv(hidden, channels, bias=True)

    def forward(self, x):
        squeezed = self.conv_reduce(x.mean((2, 3), keepdim=True)).relu()
        return x * nn.functional.hardsigmoid(self.conv_expand(squeezed))


class Bottleneck(nn.Sequential):
    def __init__(self, inputs, mid, outputs, kernel, stride, hidden, activation):
        super().__init__()
        self.is_residual = stride == 1 and inputs == outputs
        steps = [("conv_dw", conv(mid, mid, kernel, stride, mid))]
        if mid != inputs:
            steps.insert(0, ("conv_pw", conv(inputs, mid)))
        for number, (name, layer) in enumerate(steps, start=1):
            self.add_module(name, layer)
            self.add_module(f"bn{number}", nn.BatchNorm2d(mid))
            self.add_module(f"act{number}", activation())
        if hidden:
            self.se = Excite(mid, hidden)
        self.add_module("conv_pwl" if mid != inputs else "conv_pw", conv(mid, outputs))
        self.add_module(f"bn{len(steps) + 1}", nn.BatchNorm2d(outputs))

    def forward(self, x):
        return super().forward(x) + x if self.is_residual else super().forward(x)


R, H = nn.ReLU, nn.Hardswish
# For each block: middle and output channels, kernel, stride, squeeze-excite width, activation.
SMALL = [
    [(16, 16, 3, 2, 8, R)],
    [(72, 24, 3, 2, 0, R), (88, 24, 3, 1, 0, R)],
    [(96, 40, 5, 2, 24, H), *[(240, 40, 5, 1, 64, H)] * 2],
    [(120, 48, 5, 1, 32, H), (144, 48, 5, 1, 40, H)],
    [(288, 96, 5, 2, 72, H), *[(576, 96, 5, 1, 144, H)] * 2],
]
LARGE = [
    [(16, 16, 3, 1, 0, R)],
    [(64, 24, 3, 2, 0, R), (72, 24, 3, 1, 0, R)],
    [(72, 40, 5, 2, 24, R), *[(120, 40, 5, 1, 32, R)] * 2],
    [(240, 80, 3, 2, 0, H), (200, 80, 3, 1, 0, H), *[(184, 80, 3, 1, 0, H)] * 2],
    [(480, 112, 3, 1, 120, H), (672, 112, 3, 1, 168, H)],
    [(672, 160, 5, 2, 168, H), *[(960, 160, 5, 1, 240, H)] * 2],
]


def mobilenet(stages, features, classes):
    """A random MobileNetV3 with timm's names for its weights."""
    blocks, channels = nn.Sequential(), 16
    for stage in stages:
        blocks.append(nn.Sequential())
        for row in stage:
            blocks[-1].append(Bottleneck(channels, *row))
            channels = row[1]
    head = nn.Sequential()
    head.conv, head.bn1, head.act = conv(channels, 6 * channels), nn.BatchNorm2d(6 * channels), H()
    net = nn.Sequential()
    net.conv_stem, net.bn1, net.act1 = conv(3, 16, 3, 2), nn.BatchNorm2d(16), H()
    net.blocks, net.pool = blocks.append(nn.Sequential(head)), nn.AdaptiveAvgPool2d(1)
    net.conv_head, net.act2 = conv(6 * channels, features, bias=True), H()
    net.flatten, net.classifier = nn.Flatten(), nn.Linear(features, classes)
    return randomised(net)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        shortcut = [conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def write_resnet(path):
    """A small random ResNet as an ONNX file, without its classifier."""
    net = nn.Sequential()
    net.conv1, net.bn1, net.act, net.pool = (
        conv(3, 8, 7, 2),
        nn.BatchNorm2d(8),
        R(),
        nn.MaxPool2d(3, 2, 1),
    )
    net.layer1 = nn.Sequential(Residual(8, 8, 1))
    net.layer2 = nn.Sequential(Residual(8, 16, 2), Residual(16, 16, 1))
    net.mean, net.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    as_onnx(randomised(net), path)
    return net


STAGES = [
    [(16, 16, 3, 2, 8, R)],
    [(32, 16, 3, 2, 0, R), (48, 16, 3, 1, 0, R)],
    [(48, 24, 5, 2, 8, H), (64, 24, 5, 1, 16, H)],
    [(48, 24, 5, 1, 16, H)],
    [(64, 32, 5, 2, 16, H)],
]


def write_donor_and_teacher(folder):
    """Tiny and random: tiny.onnx and teacher/."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    donor = mobilenet(STAGES, 32, 10)
    for _ in range(40):  # so that its statistics fit such images, as a pretrained one's do
        donor(torch.randn(16, 3, 1, 1) + 0.5 * torch.randn(16, 3, 64, 64))
    as_onnx(donor, folder / "tiny.onnx")
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder / "teacher")
    return folder


def write_stock_space(folder):
    """stock.toml, in which the folder's tiny.onnx stands in for the smallest built-in donor."""
    from lutnas.nas.pretrained.donors import read_donor

    donor = read_donor(str(folder / "tiny.onnx"), "mobilenetv3_small").donor
    (folder / "stock.toml").write_text(
        'kind = "donors"\nresolutions = [32, 48, 64]\n[[donors]]\nname = "mobilenetv3_small"\n'
        f"blocks = {[block.key for block in donor.blocks]}\n"
    )


def write_transformer(folder, layers=3):
    """A tiny random DINOv2 in vit/, with its space in vit.toml. Returns the model."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    shape = {"hidden_size": 128, "num_attention_heads": 2, "mlp_ratio": 2, "image_size": 70}
    model = Dinov2Model(Dinov2Config(**shape, num_hidden_layers=layers, patch_size=14)).eval()
    for name, weight in model.named_parameters():
        if weight.ndim == 1:  # or scales and biases would be ones and zeros, and go unchecked
            weight.data += 0.2 * torch.randn_like(weight)
        elif "query" in name or "key" in name:  # so that attention is far from even
            weight.data *= 6
    model.save_pretrained(folder / "vit")
    blocks = ["patches-r1-i3-o128-k14-s14", *["encoder-r1-i128-m256-o128-k1-s1-res"] * layers]
    blocks += ["readout-r1-i128-o256", "classifier-r1-i256-o1"]
    (folder / "vit.toml").write_text(
        f'kind = "donors"\nresolutions = [28, 42, 56, 70]\n'
        f'[[donors]]\nname = "vit"\nblocks = {blocks}\n'
    )
    return model


def write_siglip(folder):
    """A tiny random SigLIP, with its part for text. Returns the model."""
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    shape["num_attention_heads"] = 2
    config = SiglipConfig(text_config=shape | {"vocab_size": 9}, vision_config=shape)
    model = SiglipModel(config).eval()
    model.save_pretrained(folder)
    preparation = '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}'
    (folder / "preprocessor_config.json").write_text(preparation)
    return model
