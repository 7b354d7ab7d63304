"""timm itself, with a stub for torchvision, which its networks never call.

As a script it saves random networks with their outputs: real_timm.py FOLDER NAME...
"""

import importlib.abc
import importlib.machinery
import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
from safetensors.torch import save_file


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


def save_random(timm, name, folder):
    torch.manual_seed(0)
    net, images = timm.create_model(name, num_classes=7), torch.randn(16, 3, 64, 64)
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.0)
            torch.nn.init.normal_(layer.bias, 0.3, 0.3)
    with torch.no_grad():
        net(images)  # so that its statistics keep every layer's values in range
        outputs = net.eval()(images[:4])
    folder.mkdir()
    save_file(net.state_dict(), folder / "model.safetensors")
    save_file({"images": images[:4], "outputs": outputs}, folder / "example.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name}))


if __name__ == "__main__":
    timm = import_timm()
    for name in sys.argv[2:]:
        save_random(timm, name, Path(sys.argv[1], name))
