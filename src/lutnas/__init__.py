"""Profile a device, predict latencies, and search for a network that meets a budget.

The names in `__all__` are the public API. Every submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from lutnas.errors import InputError, LutnasError, RunError
from lutnas.version import __version__ as __version__

if TYPE_CHECKING:
    from lutnas.api.customizing import customize
    from lutnas.api.evaluating import evaluate
    from lutnas.api.exporting import dataframe, export
    from lutnas.api.front import pareto
    from lutnas.api.importing import import_table
    from lutnas.api.listing import list_devices
    from lutnas.api.measuring import measure
    from lutnas.api.predicting import device_features, predict
    from lutnas.api.profiling import profile
    from lutnas.api.profiling_all import profile_all
    from lutnas.api.reporting import write_report
    from lutnas.api.results import (
        AttachedDevice,
        BlockCost,
        DeviceResult,
        Evaluation,
        FrontPoint,
        ImportResult,
        Inventory,
        Measurement,
        ModelInput,
        Prediction,
        ProfileResult,
        Report,
        SearchResult,
        StoredTable,
        TrainResult,
        Validation,
    )
    from lutnas.api.searching import search
    from lutnas.api.training import train
    from lutnas.api.validating import validate
    from lutnas.progress import Progress

__all__ = [
    "AttachedDevice",
    "BlockCost",
    "DeviceResult",
    "Evaluation",
    "FrontPoint",
    "ImportResult",
    "InputError",
    "Inventory",
    "LutnasError",
    "Measurement",
    "ModelInput",
    "Prediction",
    "ProfileResult",
    "Progress",
    "Report",
    "RunError",
    "SearchResult",
    "StoredTable",
    "TrainResult",
    "Validation",
    "customize",
    "dataframe",
    "device_features",
    "evaluate",
    "export",
    "import_table",
    "list_devices",
    "measure",
    "pareto",
    "predict",
    "profile",
    "profile_all",
    "search",
    "train",
    "validate",
    "write_report",
]

_HOMES = {
    "Progress": "progress",
    "customize": "api.customizing",
    "dataframe": "api.exporting",
    "device_features": "api.predicting",
    "evaluate": "api.evaluating",
    "export": "api.exporting",
    "import_table": "api.importing",
    "list_devices": "api.listing",
    "measure": "api.measuring",
    "pareto": "api.front",
    "predict": "api.predicting",
    "profile": "api.profiling",
    "profile_all": "api.profiling_all",
    "search": "api.searching",
    "train": "api.training",
    "validate": "api.validating",
    "write_report": "api.reporting",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `--help` and `predict` load only what they need."""
        if name not in __all__:
            raise AttributeError(f"module 'lutnas' has no attribute {name!r}")
        return getattr(import_module(f"lutnas.{_HOMES.get(name, 'api.results')}"), name)


def __dir__() -> list[str]:
    return __all__
