"""The options that several commands share, and what the shell may complete them with."""

from functools import partial
from typing import Annotated, Any, Literal

import typer

Text = str | None
Number = int | None
Texts = list[str] | None


def option(metavar: str, help: str, panel: str | None = None, **others: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, **others)


def flag(name: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=help, rich_help_panel=panel, show_default=False)


def _devices() -> list[str]:
    """Return device and table names to complete, without looking for phones, which runs adb."""
    from lutnas.devices import usual_names
    from lutnas.lut_data.store import Store

    return [*usual_names(), *(entry.header.name for entry in Store.at(None).listing.entries)]


def _spaces() -> list[str]:
    from lutnas.spaces import builtin_names

    return builtin_names()


def _runtimes() -> list[str]:
    from lutnas.runtimes import RUNTIMES

    return list(RUNTIMES)


device_option = partial(option, "NAME", autocompletion=_devices)
space_option = partial(option, "NAME", autocompletion=_spaces)
DEVICE = (
    "cpu, cuda:N, mps, a phone (s23, a serial, HOST:PORT), a board (ssh://USER@HOST), "
    "or a stored table's name or path."
)
Device = Annotated[str, device_option(DEVICE)]
Verbose = Annotated[bool, flag("--verbose", "Show every figure, as --json does.")]
NoVerify = Annotated[bool, flag("--no-verify", "Do not measure the finalists.")]

_AS_RUN = "How it will run"
_FILES = "Model files"
_STATISTIC = "The statistic that must meet the latency budget."
Statistic = Annotated[
    Literal["median", "p90", "p99"], option("median|p90|p99", _STATISTIC, _AS_RUN)
]
Fps = Annotated[Text, option("N", "Pace the calls, as a camera does.", _AS_RUN)]
Duration = Annotated[Text, option("TIME", "Such as 2min. The last quarter is judged.", _AS_RUN)]
Shape = Annotated[
    Texts, option("[NAME=]1x3xHxW", "For an input with open dimensions. Repeat it.", _FILES)
]
OperatorsCsv = Annotated[Text, option("FILE", "Write the breakdown to this file.", _FILES)]
Memory = Annotated[Text, option("SIZE", "The peak memory budget, such as 40MB.")]
Size = Annotated[Text, option("SIZE", "The largest model file, such as 5MB.")]
Devices = Annotated[Texts, device_option(f"{DEVICE} Repeat it with --latency.")]
Latencies = Annotated[Texts, option("TIME", "Such as 20, 20ms or 0.02s.")]
Macs = Annotated[Text, option("N", "Most multiply-accumulates, such as 150M.")]
Params = Annotated[Text, option("N", "Most parameters, such as 3.5M.")]
_MARGIN = "Percent of the budget to leave spare. Default: by how the device's speed has varied."
Margin = Annotated[Text, option("N", _MARGIN, _AS_RUN)]

IMAGES = "Images"
NETWORK = "The network"
_GROUP_PATTERN = (
    "The part of a file's path that names its clip, person or place, which is held out whole. "
    "Default: groups of near images are found."
)
_INIT = (
    "A convolutional classifier: an ONNX file, or timm's by hub name or folder; an earlier run; "
    "auto; or none, for random weights. Default for photos: chosen by the budgets."
)
_TEACHER = (
    "A Hugging Face or timm backbone by hub name or folder, an ONNX or LiteRT classifier, or none. "
    "Default for photos: DINOv2-small or SigLIP 2, by cross-validation."
)
OWN_MODEL = "A model of your own"
_BY_DEFAULT = "for RGB from 0 to 1. Default: from its metadata, or ImageNet's."
ClassNames = Annotated[Text, option("FILE", "A line for each of its outputs.", OWN_MODEL)]
Mean = Annotated[Text, option("R,G,B", f"Its images' mean, {_BY_DEFAULT}", OWN_MODEL)]
Std = Annotated[Text, option("R,G,B", f"Their deviation, {_BY_DEFAULT}", OWN_MODEL)]
Strangers = Annotated[Text, option("PATH", "Images of none of the classes, as examples.")]
Unlabelled = Annotated[Text, option("PATH", "More images, in any folders.")]
Layout = Annotated[
    Literal["classes", "sheet"] | None,
    option("classes|sheet", "What gives the labels, where that is in doubt.", IMAGES),
]
LabelColumn = Annotated[
    Text, option("NAME", "The labels' column in a sheet or Parquet file.", IMAGES)
]
GroupPattern = Annotated[Text, option("REGEX", _GROUP_PATTERN, IMAGES)]
GroupColumn = Annotated[Text, option("NAME", "Or name groups in the sheet.", IMAGES)]
Fit = Annotated[
    Literal["crop", "pad", "stretch"] | None,
    option("crop|pad|stretch", "To make images square. Default: by the images.", IMAGES),
]
Flip = Annotated[
    bool | None, flag("--flip/--no-flip", "Mirror images. Default: by the images.", IMAGES)
]
Init = Annotated[Text, option("SOURCE", _INIT, NETWORK)]
Teacher = Annotated[Text, option("SOURCE", _TEACHER, NETWORK)]

_WHAT = "The networks: choose a stored table, or describe a new one"
_HOW = "Runtime settings"
_TOOLS = "Your own tools"
_SPACES = "donors (default), mbv3-large, mbv3-small, mbv3-compact, ofa-mbv3, fbnetv2, fbnetv2-cifar"
_RESOLUTION = "Default: 64 to 288 for donors, otherwise 224."
_RUNTIMES = (
    "onnxruntime (default on cpu), torch (default on a GPU), litert (default on a phone), "
    "pytorch-mobile or executorch. With no device, also coreml."
)
_PRECISIONS = (
    "fp32 (default), int8, or fp16 (default with --accelerator gpu). Left alone, build tries "
    "int8 too."
)
_RUNNER = (
    "The makers' benchmark program for a phone. On this computer, for pytorch-mobile, a Python "
    "whose torch has XNNPACK. It is remembered."
)


def table_options(
    *,
    supernet: Annotated[
        Text, option("RUN", "A training run, which sets the space, resolution and classes.", _WHAT)
    ] = None,
    space: Annotated[Text, space_option(f"{_SPACES}, or a TOML file.", _WHAT)] = None,
    resolution: Annotated[Number, option("PIXELS", _RESOLUTION, _WHAT)] = None,
    classes: Annotated[Number, option("N", "Default: the table's, or 1000.", _WHAT)] = None,
    runtime: Annotated[Text, option("NAME", _RUNTIMES, _HOW, autocompletion=_runtimes)] = None,
    precision: Annotated[Text, option("TYPE", _PRECISIONS, _HOW)] = None,
    threads: Annotated[Number, option("N", "Default: 1.", _HOW)] = None,
    accelerator: Annotated[Text, option("NAME", "cpu (default), or LiteRT's gpu.", _HOW)] = None,
    cores: Annotated[
        Text,
        option("LIST", "Such as 2,3. On a phone or board: big (default), mid or little.", _HOW),
    ] = None,
    batch: Annotated[Number, option("N", "Default: 1.", _HOW)] = None,
    runtime_version: Annotated[Text, option("V", "Default: the installed one.", _HOW)] = None,
    runner: Annotated[Text, option("PATH", _RUNNER, _TOOLS)] = None,
    runtime_lib: Annotated[
        Text, option("PATH", "A device's library, .aar or .apk.", _TOOLS)
    ] = None,
    agent: Annotated[Text, option("PATH", "Our agent, built for another ABI.", _TOOLS)] = None,
) -> None:
    """Declare the options that are appended to every command that takes `**options`."""
