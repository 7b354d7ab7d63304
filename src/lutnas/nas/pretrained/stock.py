"""The pretrained networks that are used by default, and the names by which they are credited."""

import re
from pathlib import PureWindowsPath
from typing import NamedTuple

SPACE = "donors"  # the built-in space that has the shapes of STOCK
TEACHER = "facebook/dinov2-small"
LARGE_TEACHER = "google/siglip2-base-patch16-224"
TRANSFORMER_SPACE = "dinov2-small"  # the built-in space that has the shape of TEACHER
TRANSFORMERS = {"dinov2_small": TEACHER}  # the source of each transformer's weights, by donor
IMAGENET_CLASSES = 1000


class Download(NamedTuple):
    megabytes: int
    revision: str


class Stock(NamedTuple):
    source: str
    top1: float  # on ImageNet at 224 px, as timm gives it
    pays_from: int  # below this resolution, a smaller donor does more in the same time
    usual: tuple[int, ...]  # the resolutions that phones afford, for a run with no budgets


STOCK = {
    "mobilenetv3_small": Stock("timm/mobilenetv3_small_100.lamb_in1k", 67.6, 0, (112, 144)),
    "mobilenetv3_large": Stock("timm/mobilenetv3_large_100.ra_in1k", 75.8, 96, (128, 224)),
    "efficientnet_b0": Stock("timm/efficientnet_b0.ra_in1k", 77.7, 192, ()),
}
# Every default is under Apache-2.0 at its pinned revision, so it may be used commercially.
DOWNLOADS = {
    TEACHER: Download(88, "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    LARGE_TEACHER: Download(1501, "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
    STOCK["mobilenetv3_small"].source: Download(10, "76b303ec28c466e9df37f4745dfb7aef20ab87ae"),
    STOCK["mobilenetv3_large"].source: Download(22, "96f46a1c52932f27492dff66c72378eb99b443a7"),
    STOCK["efficientnet_b0"].source: Download(21, "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a"),
}
_PUBLISHERS = ("timm", "facebook", "google", "microsoft", "openai", "apple", "nvidia")


def credits(donor: str | None, teacher: str | None) -> dict[str, str]:
    sources = {"donor": donor, "teacher": teacher}
    return {role: public_name(each) for role, each in sources.items() if each}


def public_name(source: str) -> str:
    """Return a well-known publisher's model by its name, and only the last part of any other.

    Whatever comes before that part may be a folder that is named for the user.
    """
    if re.fullmatch(rf"({'|'.join(_PUBLISHERS)})/[\w.-]+", source):
        return source
    return PureWindowsPath(source).name  # this splits at both kinds of slash


def pays_from(donor: str) -> int:
    """Return the lowest resolution at which a donor is worth training. A user's own always is."""
    return STOCK[donor].pays_from if donor in STOCK else 0
