"""Writing model files from graphs and weights, and loading and calling those files."""

from lutnas.runtimes.registry import RUNTIMES, Runtime, get_runtime, runtime_of

__all__ = ["RUNTIMES", "Runtime", "get_runtime", "runtime_of"]
