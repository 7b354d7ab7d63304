"""Small copies of photos, for pages."""

import io

from PIL import Image

from lutnas.images.catalogue import Pixels


def jpeg_thumbnail(pixels: Pixels, side: int) -> bytes:
    """Return the image as a JPEG of at most `side` pixels each way."""
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
