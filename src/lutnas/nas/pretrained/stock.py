"""The pretrained networks that are used by default, and the names by which they are credited."""

import re
from pathlib import PureWindowsPath
from typing import NamedTuple

SPACE = "donors"  # the built-in space that has the shapes of STOCK
TEACHER = "facebook/dinov2-small"
IMAGENET_CLASSES = 1000


class Stock(NamedTuple):
    source: str
    megabytes: int
    top1: float  # on ImageNet at 224 px, as timm gives it
    pays_from: int  # below this resolution, a smaller donor does more in the same time
    usual: tuple[int, ...]  # the resolutions that phones afford, for a run with no budgets


STOCK = {
    "mobilenetv3_small": Stock("timm/mobilenetv3_small_100.lamb_in1k", 10, 67.6, 0, (112, 144)),
    "mobilenetv3_large": Stock("timm/mobilenetv3_large_100.ra_in1k", 22, 75.8, 96, (128, 224)),
    "efficientnet_b0": Stock("timm/efficientnet_b0.ra_in1k", 21, 77.7, 192, ()),
}
MEGABYTES = {TEACHER: 88} | {each.source: each.megabytes for each in STOCK.values()}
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
