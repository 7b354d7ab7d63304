"""One image as the square of RGB bytes that a network takes."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from lutnas.images.catalogue import Item, Pixels

MAX_JPEG_PIXELS = 300_000_000
_JPEG_START = b"\xff\xd8\xff"
_WHITES = (1, 255, 4095, 65535)  # such a file does not say how many of its bits it uses
FORMATS = ("PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")  # none starts a program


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
    data = item.source()
    if not data.startswith(_JPEG_START):
        return Image.open(io.BytesIO(data), formats=FORMATS)
    # Pillow's own limit would refuse a phone's 200 MP photo, which is never decoded at full size.
    image = JpegImageFile(io.BytesIO(data))
    if image.width * image.height > MAX_JPEG_PIXELS:
        raise ValueError(f"larger than {MAX_JPEG_PIXELS // 10**6} million pixels")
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
