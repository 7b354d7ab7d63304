"""Blocks, architectures and search spaces as immutable values. No framework is imported."""

from lutnas.spaces.architecture import Architecture, Family
from lutnas.spaces.blocks import Block
from lutnas.spaces.definition import builtin_names, load_space
from lutnas.spaces.primitives import Graph
from lutnas.spaces.space import Choice, Skeleton, Space

__all__ = [
    "Architecture",
    "Block",
    "Choice",
    "Family",
    "Graph",
    "Skeleton",
    "Space",
    "builtin_names",
    "load_space",
]
