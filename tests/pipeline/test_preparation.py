"""Images are prepared as their classes need, and alike in training, `classify` and the snippets."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from pictures import QUICK, flags
from PIL import Image
from scenes import SIDE, drawn, shape_photo, write_shapes

import lutnas
from lutnas.images import views
from lutnas.images.catalogue import Item, Reading
from lutnas.images.decode import decode
from lutnas.winner.export import softmax

SEARCH = {"macs": "1G", "score": "macs", "supernet": "run", "out": "best"}
OPTIONS = QUICK | {"resolution": 48}


@pytest.mark.parametrize(
    ("shapes", "given", "is_flipped"),
    [
        (["ring", "box"], [], True),
        (["rising", "falling"], [], False),
        (["ring", "box", "rising", "falling"], [], False),
        (["rising", "falling"], ["--flip"], True),
    ],
)
def test_images_are_mirrored_unless_that_erases_a_class(
    cli, monkeypatch, shapes, given, is_flipped
):
    used, weak = set(), views.weak
    monkeypatch.setattr(views, "weak", lambda *each: used.add(each[2]) or weak(*each))
    data = write_shapes(Path("set"), shapes, 15)
    result = cli("train", "--data", data, "--out", "run", *flags(OPTIONS), *given, "--json").json
    assert used == {result["flip"]} == {is_flipped}


@pytest.mark.parametrize(("width", "is_cropped"), [(4 * SIDE, False), (SIDE + 12, True)])
def test_images_are_cropped_unless_that_loses_the_object(width, is_cropped):
    data = write_shapes(Path("set"), ["ring", "box"], 25, width=width)
    result = lutnas.train(data, out="run", **OPTIONS)
    assert (result.fit == "crop") == is_cropped
    assert (lutnas.search(**SEARCH).input.resize == "center-crop") == is_cropped
    assert lutnas.train(data, out="run", **OPTIONS) == result


def test_plain_colours_need_no_padding(trained):
    assert trained[0].fit == "crop"


def test_each_fit_keeps_what_it_should():
    strip = np.zeros((10, 40, 3), np.uint8)
    strip[:, :10] = 255
    crop, pad, stretch = (
        decode(Item("strip", strip, None), 8, Reading(fit=fit)).pixels[..., 0]
        for fit in ("crop", "pad", "stretch")
    )
    assert (crop.max(), stretch[0, 0], stretch[0, 7]) == (0, 255, 0)
    assert (pad[0, 0], pad[3, 0], pad[3, 7]) == (114, 255, 0)
    hair = Item("hair", np.zeros((1, 900, 3), np.uint8), None)
    assert decode(hair, 8, Reading(fit="pad")).pixels.shape == (8, 8, 3)


def write_every_kind(folder):
    folder.mkdir()
    photo = shape_photo("ring", np.random.default_rng(0), 2 * SIDE)
    ink = drawn(Image.new("RGBA", photo.size), "box", 40, 30, ink=(0, 0, 0, 200))
    grey, turned = np.asarray(photo.convert("L")), Image.Exif()
    turned[0x0112] = 6
    for suffix in ("png", "webp", "bmp", "gif", "tif", "ppm", "avif"):
        photo.save(folder / f"plain.{suffix}")
    photo.resize((2400, 1200)).save(folder / "large.jpg", exif=turned)
    photo.convert("CMYK").save(folder / "print.jpg")
    photo.convert("1").save(folder / "fax.png")
    ink.save(folder / "ink.png")
    ink.save(folder / "ink.gif")
    ink.convert("LA").save(folder / "grey-ink.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "deep.png")
    Image.fromarray(grey.astype(np.float32) * 257).save(folder / "float.tif")
    pillow_heif.from_pillow(photo).save(folder / "phone.heic")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_every_snippet_agrees_with_classify_on_every_kind_of_image(fit):
    lutnas.train(write_shapes(Path("set"), ["ring", "box"], 10), out="run", fit=fit, **QUICK)
    lutnas.search(**SEARCH)
    lutnas.convert("best", out="lite", runtime="litert")
    files = write_every_kind(Path("kinds").absolute())
    ours = [{g.label: g.probability for g in each.top} for each in lutnas.classify("best", files)]
    wanted = np.array([[each["box"], each["ring"]] for each in ours])
    assert len(np.unique(wanted[:, 0])) > 8  # the network tells these images apart
    programs = [
        (folder, program)
        for folder in ("best", "lite")
        for program in re.findall(
            r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.S
        )
    ]
    assert len(programs) == 3
    for folder, program in programs:
        scores = "logits[0].tolist()"
        if "mediapipe" in program:
            categories = "sorted(found.classifications[0].categories, key=lambda c: c.index)"
            scores = f"[c.score for c in {categories}]"
        script = (
            f"import json, shutil\nrows = []\nfor file in {[*map(str, files)]!r}:\n"
            f"    shutil.copy(file, 'photo.jpg'); exec({program!r}); rows.append({scores})\n"
            "print(json.dumps(rows))"
        )
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
        logits = np.array(json.loads(printed.splitlines()[-1]))
        np.testing.assert_allclose(softmax(logits), wanted, atol=2e-5)


def test_result_json_records_every_step_and_the_readme_no_telemetry():
    lutnas.train(write_shapes(Path("set"), ["ring", "box"], 10), out="run", fit="pad", **QUICK)
    lutnas.search(**SEARCH)
    told = json.loads(Path("best/result.json").read_text())["input"]
    steps = ["orientation", "white_level", "background_rgb", "resize", "pad_rgb", "interpolation"]
    assert [told[step] for step in steps] == [
        "exif",
        65535,
        [255] * 3,
        "pad",
        [114] * 3,
        "bilinear",
    ]
    assert len({*told["mean"]}) == len({*told["std"]}) == 1
    text = Path("best/README.md").read_text()
    assert text.index('["ORT_DISABLE_TELEMETRY"] = "1"') < text.index("from onnxruntime")
    assert "setTelemetry(false)" in text
    lutnas.convert("best", out="lite", runtime="litert")
    assert "consent" in Path("lite/README.md").read_text()
