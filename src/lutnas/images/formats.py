"""The image formats that we read, and how to know one by its first bytes or its name."""

from functools import cache
from pathlib import PurePosixPath

from PIL import Image

# None of these starts another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")


def begins_like_an_image(head: bytes) -> bool:
    """Say whether the decoder of any of our formats accepts a file with these first bytes."""
    _register_decoders()
    checks = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
    return any(accepts(head) for accepts in checks if accepts)


def is_named_like_an_image(name: str) -> bool:
    _register_decoders()
    return Image.registered_extensions().get(PurePosixPath(name).suffix.lower()) in FORMATS


@cache
def _register_decoders() -> None:
    from pi_heif import register_heif_opener

    Image.init()
    register_heif_opener()
