"""Once-for-All's lookup tables: YAML, from a block's name to its count, mean and std in ms."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import yaml

from lutnas.errors import InputError
from lutnas.graph import Shape
from lutnas.spaces import Block

MAX_CHARACTERS = 2**22


class Entry(NamedTuple):
    place: str  # for messages
    name: str
    mean_ms: float


def name_of(block: Block) -> str:
    """Return the name that Once-for-All's tables give this block."""

    def spelled(shape: Shape) -> str:
        return f"{shape.size}x{shape.size}x{shape.channels}"

    source = spelled(block.input)
    output = spelled(block.graph.output.shape)
    match block.kind:
        case "classifier":
            return f"Logits-input:{source}-output:{block.out_channels}"
        case "mbconv":
            return (
                f"expanded_conv-input:{source}-output:{output}-expand:{block.mid_channels}"
                f"-kernel:{block.kernel}-stride:{block.stride}-idskip:{block.residual:d}"
                f"-se:{block.se_channels > 0:d}-hs:{block.activation == 'hswish':d}"
            )
    kind = {
        "conv": "Conv" if block.kernel > 1 else "Conv_1",
        "pool": "AvgPool2D",
        "dense": "Conv_2",
    }
    return f"{kind[block.kind]}-input:{source}-output:{output}"


def resolution_and_classes(entries: Iterable[Entry], path: Path) -> tuple[int, int]:
    """Return the input resolution and the class count that the entries' names show."""
    names = "\n".join(entry.name for entry in entries)
    stem = re.search(r"^Conv-input:(\d{1,6})x", names, re.MULTILINE)
    logits = re.search(r"^Logits-.*-output:(\d{1,6})$", names, re.MULTILINE)
    if not (stem and logits):
        raise InputError(f"{path} lacks its Conv or its Logits entry. Give the whole table.")
    return int(stem[1]), int(logits[1])


def parse(text: str, path: Path) -> list[Entry]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is too large to be a lookup table. Check the path.")
    # Editors leave non-breaking spaces and tabs behind, and no block's name holds either.
    text = text.replace("\xa0", " ").expandtabs(2)
    try:
        # Composing keeps each node's line number, and constructs no objects.
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} is no table of Once-for-All's, which maps blocks to a mean.")
    entries = []
    for key, fields in root.value:
        place = f"{path}, row {key.start_mark.line + 1}"
        pairs = fields.value if isinstance(fields, yaml.MappingNode) else []
        means = [value for name, value in pairs if str(name.value).lower() == "mean"]
        if not isinstance(key.value, str) or len(means) != 1:
            raise InputError(f"{place}: a block needs one mean, indented below its name.")
        try:
            mean = float(means[0].value)
        except (ValueError, TypeError):
            mean = math.nan
        if not 0 < mean < math.inf:
            raise InputError(
                f"{path}, row {means[0].start_mark.line + 1}: the mean is not a number above "
                "zero. Write it like 1.25."
            )
        entries.append(Entry(place, key.value, mean))
    blocks = [entry.name for entry in entries if entry.name.startswith("expanded_conv")]
    if blocks and not any("-se:" in name for name in blocks):
        raise InputError(
            f"{path} is a table of ProxylessNAS's, whose networks are in none of our spaces. "
            "Give one of Once-for-All's for MobileNetV3, or profile the device."
        )
    return entries


def to_yaml(blocks: Iterable[tuple[Block, int, float, float]]) -> str:
    """Return a table as YAML, from blocks with their count, mean and standard deviation."""
    table = {
        name_of(block): {"count": count, "mean": mean, "std": deviation}
        for block, count, mean, deviation in blocks
    }
    return yaml.safe_dump(table)
