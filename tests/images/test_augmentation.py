import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from lutnas.images import views
from lutnas.images.randaugment import OPERATIONS

RNG = np.random.default_rng(0)
COARSE = Image.fromarray(RNG.integers(30, 220, (6, 6, 3), np.uint8))
PICTURE = COARSE.resize((40, 40), Image.Resampling.BICUBIC)


def affine(*matrix):
    a, b, c, d, e, f = matrix
    about_centre = (a, b, c + 20 - 20 * (a + b), d, e, f + 20 - 20 * (d + e))
    return PICTURE.transform(PICTURE.size, Image.Transform.AFFINE, about_centre)


PILLOW = {
    "identity": lambda t: PICTURE,
    "autocontrast": lambda t: ImageOps.autocontrast(PICTURE),
    "equalize": lambda t: ImageOps.equalize(PICTURE),
    "brightness": lambda t: ImageEnhance.Brightness(PICTURE).enhance(0.05 + 0.9 * abs(t)),
    "color": lambda t: ImageEnhance.Color(PICTURE).enhance(0.05 + 0.9 * abs(t)),
    "contrast": lambda t: ImageEnhance.Contrast(PICTURE).enhance(0.05 + 0.9 * abs(t)),
    "sharpness": lambda t: ImageEnhance.Sharpness(PICTURE).enhance(0.05 + 0.9 * abs(t)),
    "posterize": lambda t: ImageOps.posterize(PICTURE, 4 + int(4 * abs(t))),
    "solarize": lambda t: ImageOps.solarize(PICTURE, 256 - int(256 * abs(t))),
    "rotate": lambda t: PICTURE.rotate(30 * t),
    "shear_x": lambda t: affine(1, 0.3 * t, 0, 0, 1, 0),
    "shear_y": lambda t: affine(1, 0, 0, 0.3 * t, 1, 0),
    "translate_x": lambda t: affine(1, 0, 12 * t, 0, 1, 0),
    "translate_y": lambda t: affine(1, 0, 0, 0, 1, 12 * t),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_agrees_with_pillow_at_each_images_own_level(name):
    levels = [0.1, -0.6, 0.9]
    images = views.to_tensor(np.stack([np.asarray(PICTURE)] * 3))
    ours = 255 * OPERATIONS[name](images, torch.tensor(levels)).permute(0, 2, 3, 1).numpy()
    theirs = np.stack([np.asarray(PILLOW[name](level)) for level in levels])
    assert np.mean(np.abs(ours - theirs) > 1.6) < 0.005


@pytest.mark.parametrize("flip", [False, True])
def test_a_weak_view_is_a_crop_of_the_reflected_image(flip):
    image = torch.rand(1, 3, 16, 16)
    padded = torch.nn.functional.pad(image, [2] * 4, "reflect")[0]
    crops = [padded[:, y : y + 16, x : x + 16] for y in range(5) for x in range(5)]
    crops += [crop.flip(2) for crop in crops if flip]
    drawn = views.weak(image.expand(600, -1, -1, -1), np.random.default_rng(0), flip, 1 / 8)
    assert {each.numpy().tobytes() for each in drawn} == {c.numpy().tobytes() for c in crops}


def test_strong_views_differ_hold_a_grey_square_and_leave_the_original():
    images = views.to_tensor(np.stack([np.asarray(PICTURE)] * 50))
    before = images.clone()
    drawn = views.strong(images, np.random.default_rng(0), True, 1 / 8)
    grey = (drawn == 127 / 255).all(1).sum((1, 2))
    assert grey.min() >= 100
    assert grey.max() == 400
    assert len(drawn.flatten(1).unique(dim=0)) == 50
    assert 0 <= drawn.min() <= drawn.max() <= 1
    assert torch.equal(images, before)
