"""Pictures of nothing, which stand in for the strangers that a user has no photos of."""

import numpy as np
from PIL import Image, ImageDraw

from lutnas.images.catalogue import Pixels

_MOST_SHAPES = 360


def made_up_pictures(count: int, side: int) -> Pixels:
    """Return blank frames, clouds of noise and heaps of shapes. They are the same every time."""
    rng = np.random.default_rng(0)
    kinds = [_blank, _noise, _noise, _shapes, _shapes, _shapes]
    return np.array([kinds[number % len(kinds)](rng, side) for number in range(count)])


def _blank(rng: np.random.Generator, side: int) -> Pixels:
    """One colour or grey, with or without a sensor's noise. Black and white are common."""
    colour = rng.uniform(-50, 305, rng.choice([1, 3]))
    grain = rng.choice([0, 2, 6]) * rng.normal(size=(side, side, 3))
    return _as_pixels(colour.clip(0, 255) + grain)


def _noise(rng: np.random.Generator, side: int) -> Pixels:
    cells = int(side ** rng.random())
    shades = rng.normal(size=(cells, cells, 1)) + rng.random() * rng.normal(size=(cells, cells, 3))
    coarse = Image.fromarray(_as_pixels(rng.uniform(0, 255, 3) + rng.uniform(5, 90) * shades))
    filters = [Image.Resampling.NEAREST, Image.Resampling.BICUBIC]
    return np.asarray(coarse.resize((side, side), filters[rng.integers(2)]))


def _shapes(rng: np.random.Generator, side: int) -> Pixels:
    """Ever smaller shapes that hide each other. Such heaps have the statistics of photos."""
    colours = rng.integers(2, 12)
    shades = rng.uniform(15, 80) * rng.normal(size=(colours, 1))
    tints = rng.uniform(0, 60) * rng.normal(size=(colours, 3))
    palette = rng.uniform(0, 255, 3) + shades + tints
    whole = 2 * side  # and then shrunk, for smooth edges
    canvas = Image.new("RGB", (whole, whole), tuple(_as_pixels(palette[0]).tolist()))
    pen = ImageDraw.Draw(canvas)
    chances = rng.dirichlet([0.5] * 4)
    count = int(_MOST_SHAPES ** rng.uniform(0.1, 1))
    for number, kind in enumerate(rng.choice(4, count, p=chances)):
        colour = tuple(_as_pixels(palette[rng.integers(colours)] + 15 * rng.normal()).tolist())
        centre = rng.uniform(0, whole, 2)
        size = whole * rng.uniform(0.2, 0.8) / (1 + number) ** 0.5
        reach = size * rng.uniform(0.3, 1, 2)
        box = [*(centre - reach), *(centre + reach)]
        points = (centre + size * rng.normal(size=(3, 2))).ravel().tolist()
        if kind == 0:
            pen.ellipse(box, colour)
        elif kind == 1:
            pen.rectangle(box, colour)
        elif kind == 2:
            pen.polygon(points, colour)
        else:
            pen.line(points, colour, width=int(rng.integers(1, 8)))
    heap = np.asarray(canvas.resize((side, side), Image.Resampling.BICUBIC))
    haze = rng.uniform(0, 0.5)
    return _as_pixels((1 - haze) * heap + haze * _noise(rng, side))


def _as_pixels(values: np.ndarray) -> Pixels:
    return values.clip(0, 255).astype(np.uint8)
