"""One image as the square of RGB bytes that a network takes."""

import io
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lutnas._util.impostors import true_nature
from lutnas.images.catalogue import Item, Pixels

MAX_PIXELS = 179_000_000
MAX_JPEG_PIXELS = 300_000_000  # a JPEG is never decoded at full size
WHITES = (1, 255, 4095, 65535)  # such a file does not say how many of its bits it uses
FORMATS = (
    "JPEG",
    "PNG",
    "WEBP",
    "BMP",
    "GIF",
    "TIFF",
    "PPM",
    "AVIF",
    "HEIF",
)  # none starts a program
_SUFFIXES = ("jpg", "png", "apng", "webp", "bmp", "gif", "tif", "avif", "heic")
_OPENING = Lock()


class UnreadableError(Exception):
    pass


class Decoded(NamedTuple):
    pixels: Pixels
    peak: float | None  # its highest value, if it has over 8 bits


def decode(item: Item, resolution: int, white_level: int | None = None) -> Decoded:
    """Upright, cropped to its central square, and scaled."""
    try:
        image, peak = _open(item), None
        image.draft("RGB", (4 * resolution, 4 * resolution))  # JPEG decodes faster when smaller
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):  # a plain conversion would clip it
            image, peak = _eight_bits(image, white_level or WHITES[-1])
        image = ImageOps.fit(_rgb(image), (resolution, resolution), Image.Resampling.BILINEAR)
        return Decoded(np.asarray(image), peak)
    except Exception as error:  # a damaged file or archive can raise nearly anything
        raise UnreadableError(_reason(item, error)) from None


def _reason(item: Item, error: Exception) -> str:
    with suppress(Exception):
        if callable(item.source) and (found := true_nature(item.source(), _SUFFIXES)):
            return found[0]
    if isinstance(error, UnidentifiedImageError | SyntaxError):
        return "not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if "truncated" in str(error).lower():
        return "cut short, as a download that stopped is"
    return str(error) or type(error).__name__


def shorter_side(item: Item) -> int | None:
    try:
        return min(_open(item).size)
    except Exception:
        return None


def _open(item: Item) -> Image.Image:
    if isinstance(item.source, np.ndarray):
        return Image.fromarray(item.source)
    data = io.BytesIO(item.source())
    with _OPENING:  # Pillow's one limit, which is global, would refuse a phone's 200 MP photo
        _learn_heic()
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS
        try:
            image = Image.open(data, formats=FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = usual
    most = MAX_JPEG_PIXELS if image.format in ("JPEG", "MPO") else MAX_PIXELS
    if image.width * image.height > most:
        raise ValueError(f"larger than {most // 10**6} million pixels")
    return image


@cache
def _learn_heic() -> None:
    from pi_heif import register_heif_opener

    register_heif_opener()


def _eight_bits(image: Image.Image, white_level: int) -> tuple[Image.Image, float]:
    values = np.asarray(image, float)
    if not 0 <= values.min() <= (peak := values.max()) <= WHITES[-1]:
        raise ValueError("its values fit no usual range")
    return Image.fromarray(np.rint(values * 255 / white_level).clip(0, 255).astype(np.uint8)), peak


def _rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
