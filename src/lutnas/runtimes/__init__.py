"""Primitives and weights into a model file, and how to load and call that file."""

from lutnas.runtimes.registry import DEFAULT_RUNTIME, RUNTIMES, Runtime, get_runtime, runtime_of

__all__ = ["DEFAULT_RUNTIME", "RUNTIMES", "Runtime", "get_runtime", "runtime_of"]
