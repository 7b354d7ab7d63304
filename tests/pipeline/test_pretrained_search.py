"""With no run, a search gives a pretrained classifier. Random weights stand in for the hub's."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from pictures import LARGE, SMALL, mobilenet
from PIL import Image
from safetensors.torch import save_file
from standins import TINY, network_ms, write_table

import lutnas
from lutnas.images import views
from lutnas.nas.pretrained import hub
from lutnas.nas.pretrained.stock import STOCK, public_name
from lutnas.spaces import load_space

DONORS = load_space("donors")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The donors, and a folder with their weights and a table."""
    folder = tmp_path_factory.mktemp("donors")
    networks = {"mobilenetv3_small": mobilenet(SMALL, 1024, 1000).eval()}
    networks["mobilenetv3_large"] = mobilenet(LARGE, 1280, 1000).eval()
    for name, network in networks.items():
        save_file(network.state_dict(), folder / f"{name}.safetensors")
    write_table(folder / "lut_data", space=DONORS, resolution=DONORS.resolutions[-1], classes=1000)
    return networks, folder


@pytest.fixture
def donors(made, monkeypatch):
    networks, folder = made
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    for name in networks:
        monkeypatch.setitem(STOCK, name, STOCK[name]._replace(source=f"{name}.safetensors"))
    names = {str(n): f"thing {n}, other name" for n in range(1000)} | {"1": "crane", "2": "crane"}
    monkeypatch.setattr(hub, "read_hub_config", lambda name: {"id2label": names})
    return networks


def budget_for(donor, resolution):
    return 1.12 * network_ms(DONORS.chain(donor, resolution).whole, 1000)


def test_the_winner_is_the_donor_with_its_own_classifier_and_labels(donors):
    result = lutnas.search("standin", budget_for("mobilenetv3_small", 96), out="best")
    assert (result.arch, result.trained) == ("donors/r96/mobilenetv3_small", True)
    assert result.classes[:3] == ["thing 0", "crane", "crane 2"]
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 96, 3), np.uint8)
    Image.fromarray(pixels[0]).save("photo.png")
    with torch.no_grad():
        wanted = donors["mobilenetv3_small"](views.plain(pixels))[0].softmax(0)
    [found] = lutnas.classify("best", "photo.png")
    assert found.label == result.classes[wanted.argmax()]
    assert found.probability == pytest.approx(float(wanted.max()), rel=1e-3)


def test_a_larger_budget_buys_a_better_donor(donors):
    result = lutnas.search("standin", budget_for("mobilenetv3_large", 192))
    assert result.arch == "donors/r192/mobilenetv3_large"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": 10}, "ImageNet's 1000 classes"),
        ({"strategy": "random"}, "Leave out --strategy"),
        ({"precision": "int8"}, "compared with fp32 on real images"),
        ({"macs": "5M"}, "No pretrained classifier meets"),
        ({"threads": 2}, "Leave out --threads"),
        ({"verify": False}, "Leave out --no-verify"),
        ({"finetune": False}, "Leave out --no-finetune"),
        ({"seed": 5}, "Leave out --seed"),
        ({"margin": 5}, "Leave out --margin"),
    ],
)
def test_what_it_cannot_give_is_refused(options, cause):
    with pytest.raises(lutnas.InputError, match=cause):
        lutnas.search(**{"macs": "20M"} | options)


def test_with_no_hub_it_stops():
    with pytest.raises(lutnas.RunError, match="Cannot download"):
        lutnas.search(macs="20M", out="best")
    assert not Path("best").exists()


def test_random_weights_come_only_when_their_space_or_its_table_is_named(store):
    for name in ("s23", "standin"):
        write_table(store, name=name, space="mbv3-large", resolution=224, classes=1000)
    with pytest.raises(lutnas.InputError, match="add --space mbv3-large"):
        lutnas.search("s23", "1s", score="macs")
    assert not lutnas.search("s23", "1s", score="macs", space="mbv3-large").trained
    assert not lutnas.search("standin", "1s", score="macs").trained


@pytest.mark.parametrize(
    "runtime", ["onnxruntime", "litert", "torch", "pytorch-mobile", "executorch"]
)
def test_an_untrained_file_says_so_itself(runtime):
    options = {"space": TINY, "resolution": 16, "classes": 3, "score": "macs", "runtime": runtime}
    file = Path("best", lutnas.search(macs="1G", out="best", **options).model)
    assert b"The weights are untrained" in file.read_bytes()
    if runtime == "onnxruntime":
        told = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
        assert told["description"] == json.loads(Path("best/result.json").read_text())["notes"][0]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("facebook/dinov2-small", "facebook/dinov2-small"),
        ("/home/ada/dinov2", "dinov2"),
        ("~/dinov2/", "dinov2"),
        ("ada/dinov2", "dinov2"),
        (r"C:\Users\ada\net.safetensors", "net.safetensors"),
        ("the run /home/ada/run", "run"),
    ],
)
def test_a_credit_names_no_folder(source, name):
    assert public_name(source) == name
