"""Primitives and weights into a model file, and how to load and call that file."""

from lutnas.runtimes.registry import RUNTIMES, Runtime, get_runtime

__all__ = ["RUNTIMES", "Runtime", "get_runtime"]
