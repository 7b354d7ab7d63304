"""Blocks, architectures and search spaces as immutable values. No framework is imported."""

from lutnas.spaces.blocks import Block
from lutnas.spaces.definition import builtin_names, load_space
from lutnas.spaces.layouts import Domain, Limit
from lutnas.spaces.space import Architecture, ArchPrefix, Choice, PerBlock, Space

__all__ = [
    "ArchPrefix",
    "Architecture",
    "Block",
    "Choice",
    "Domain",
    "Limit",
    "PerBlock",
    "Space",
    "builtin_names",
    "load_space",
]
