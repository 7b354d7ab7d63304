"""One image as the square of RGB bytes that a network takes."""

import io
from threading import Lock

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lutnas.images.catalogue import Item, Pixels

MAX_PIXELS = 179_000_000
MAX_JPEG_PIXELS = 300_000_000  # a JPEG is never decoded at full size
_WHITES = (1, 255, 4095, 65535)  # such a file does not say how many of its bits it uses
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")  # none starts a program
_OPENING = Lock()


class UnreadableError(Exception):
    pass


def decode(item: Item, resolution: int) -> Pixels:
    """Upright, cropped to its central square, and scaled."""
    try:
        image = _open(item)
        image.draft("RGB", (4 * resolution, 4 * resolution))  # JPEG decodes faster when smaller
        image = _rgb(ImageOps.exif_transpose(image))
        return np.asarray(ImageOps.fit(image, (resolution, resolution), Image.Resampling.BILINEAR))
    except (UnidentifiedImageError, SyntaxError):
        raise UnreadableError("not an image in a known format") from None
    except Exception as error:  # a damaged file or archive can raise nearly anything
        raise UnreadableError(str(error) or type(error).__name__) from None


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
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS
        try:
            image = Image.open(data, formats=FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = usual
    most = MAX_JPEG_PIXELS if image.format in ("JPEG", "MPO") else MAX_PIXELS
    if image.width * image.height > most:
        raise ValueError(f"larger than {most // 10**6} million pixels")
    return image


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # over 8 bits, which a plain conversion would clip
        values = np.asarray(image, float)
        white = next((each for each in _WHITES if 0 <= values.min() <= values.max() <= each), None)
        if white is None:
            raise ValueError("its values fit no usual range")
        image = Image.fromarray(np.rint(values * 255 / white).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
