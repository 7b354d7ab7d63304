"""timm itself, with a stub for torchvision, which its networks never call.

As a script it prints the rows of timm.toml for some networks: real_timm.py NAME...
"""

import importlib.abc
import importlib.machinery
import json
import sys
from itertools import takewhile
from unittest.mock import MagicMock

import torch
from safetensors.torch import save_file

from lutnas.nas.pretrained.donors import read_donor
from lutnas.nas.pretrained.modules import exported


class _Stub(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "torchvision":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        def attribute(name):
            if name.startswith("__"):
                raise AttributeError(name)
            is_base_class = name in ("FrozenBatchNorm2d", "ToTensor", "ColorJitter")
            return type(name, (), {}) if is_base_class else MagicMock()

        module.__getattr__ = attribute


def import_timm():
    sys.meta_path.insert(0, stub := _Stub())
    import timm

    sys.meta_path.remove(stub)
    return timm


def random_network(name, side=64):
    """A network of timm's for 7 classes, with statistics that keep all its values in range."""
    torch.manual_seed(0)
    net = import_timm().create_model(name, num_classes=7)
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.0)
            torch.nn.init.normal_(layer.bias, 0.3, 0.3)
    with torch.no_grad():
        net(torch.randn(16, 3, side, side) + torch.randn(16, 3, 1, 1))
    net.pretrained_cfg = net.pretrained_cfg | {"input_size": (3, side, side)}
    return net.eval()


def save_checkpoint(net, name, folder):
    folder.mkdir()
    save_file(net.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name}))
    return folder


def described(name):
    """Return the rows of timm.toml: the importer's blocks, beside timm's layers as they run."""
    net = random_network(name)
    layers = []
    for path, layer in net.named_modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.register_forward_hook(lambda *_, path=path: layers.append([path]))
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(lambda *_, path=path: layers[-1].append(path))
    net(torch.zeros(1, 3, 64, 64))
    rows = []
    for block in read_donor(str(exported(random_network(name)))).donor.blocks:
        own = [layers.pop(0) for node in block.graph.nodes if node.weight_shape]
        parents = [path.split(".")[:-1] for paths in own for path in paths]
        shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*parents, strict=False))
        prefix = "".join(f"{parts[0]}." for parts in shared)
        words = ["+".join(path.removeprefix(prefix) for path in paths) for paths in own]
        rows.append([block.key, prefix, " ".join(words)])
    return rows


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(
            f"\n{name} = [", *(f"    {json.dumps(row)}," for row in described(name)), "]", sep="\n"
        )
