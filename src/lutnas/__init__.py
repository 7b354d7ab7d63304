"""Profile a device, predict latencies, and search for a network that meets a budget.

The names in `__all__` are the public API. Every submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from lutnas.errors import InputError, LutnasError, RunError
from lutnas.progress import Progress
from lutnas.version import __version__ as __version__

if TYPE_CHECKING:
    from lutnas.api.build import build
    from lutnas.api.classify import classify
    from lutnas.api.convert import convert
    from lutnas.api.customize import customize
    from lutnas.api.dataframe import dataframe
    from lutnas.api.device_features import device_features
    from lutnas.api.doctor import doctor
    from lutnas.api.evaluate import evaluate
    from lutnas.api.export import export
    from lutnas.api.import_table import import_table
    from lutnas.api.list_devices import list_devices
    from lutnas.api.load import load
    from lutnas.api.measure import measure
    from lutnas.api.pareto import pareto
    from lutnas.api.predict import predict
    from lutnas.api.profile import profile
    from lutnas.api.profile_all import profile_all
    from lutnas.api.review import review
    from lutnas.api.search import search
    from lutnas.api.train import train
    from lutnas.api.validate import validate
    from lutnas.api.write_report import write_report
    from lutnas.results import (
        AttachedDevice,
        Attempt,
        BlockCost,
        BuildResult,
        Change,
        Cheaper,
        Check,
        Classification,
        DeviceResult,
        Evaluation,
        FilePrediction,
        FrontPoint,
        Growth,
        Guess,
        ImportResult,
        Input,
        Inventory,
        KindCost,
        Measurement,
        ModelInput,
        Moment,
        OperatorCost,
        Original,
        Prediction,
        ProfileResult,
        Report,
        Review,
        ReviewedPhoto,
        SearchResult,
        StoredTable,
        TrainResult,
        Validation,
    )

__all__ = [
    "AttachedDevice",
    "Attempt",
    "BlockCost",
    "BuildResult",
    "Change",
    "Cheaper",
    "Check",
    "Classification",
    "DeviceResult",
    "Evaluation",
    "FilePrediction",
    "FrontPoint",
    "Growth",
    "Guess",
    "ImportResult",
    "Input",
    "InputError",
    "Inventory",
    "KindCost",
    "LutnasError",
    "Measurement",
    "ModelInput",
    "Moment",
    "OperatorCost",
    "Original",
    "Prediction",
    "ProfileResult",
    "Progress",
    "Report",
    "Review",
    "ReviewedPhoto",
    "RunError",
    "SearchResult",
    "StoredTable",
    "TrainResult",
    "Validation",
    "build",
    "classify",
    "convert",
    "customize",
    "dataframe",
    "device_features",
    "doctor",
    "evaluate",
    "export",
    "import_table",
    "list_devices",
    "load",
    "measure",
    "pareto",
    "predict",
    "profile",
    "profile_all",
    "review",
    "search",
    "train",
    "validate",
    "write_report",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `--help` and `predict` load only what they need."""
        if name not in __all__:
            raise AttributeError(f"module 'lutnas' has no attribute {name!r}")
        module = f"lutnas.api.{name}" if name.islower() else "lutnas.results"
        return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return __all__
