"""Commands that train and test networks."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

import lutnas
from lutnas.cli.command import Outcome
from lutnas.cli.options import (
    IMAGES,
    NETWORK,
    ClassNames,
    Fit,
    Flip,
    GroupColumn,
    GroupPattern,
    Init,
    LabelColumn,
    Layout,
    Mean,
    NoVerify,
    Number,
    Std,
    Teacher,
    Text,
    Texts,
    Unlabelled,
    Verbose,
    device_option,
    flag,
    option,
    space_option,
)
from lutnas.cli.summaries import of_training, of_winners
from lutnas.progress import OnProgress

_STEPS = "Training"
_DECAY = "Default: 0.02 from donors, and otherwise 0.00003."
_Rate = Annotated[float | None, option("RATE", "Default: the recipe's or the preset's.", _STEPS)]
_PRESET = "Train a supernet of our own, as small images do, in place of pretrained donors."
_NARROW = "Train only subnets for this budget: s23=20ms, or MACs as 60M or 50M-90M. Repeat it."
_RECIPE = "distil, fine-tune or matchnas. Default for photos: by cross-validation."
_METHOD = "matchnas (default), spos, spos-fixmatch, fixmatch or control."


def demo(
    on_progress: OnProgress,
    out: Annotated[str, option("DIR", "The folder for all results.")] = "lutnas-demo",
    space: Annotated[str, space_option("A built-in space or a TOML file.")] = "mbv3-compact",
    resolution: Annotated[int, option("PIXELS", "The network's input size.")] = 32,
    steps: Annotated[int, option("N", "The number of training steps.")] = 120,
) -> Outcome:
    """Run the whole loop on this computer.

    lutnas demo --out demo/
    """
    from lutnas.api.demo import demo

    result = demo(Path(out), space, resolution, steps, on_progress)
    return Outcome(result, lambda: of_winners.demo(result))


def train(
    on_progress: OnProgress,
    data: Annotated[
        str, option("PATH", "Class folders, images with a CSV, Parquet or a known set.")
    ],
    out: Annotated[str, option("RUN", "A folder. The same command resumes the run.")],
    unlabelled: Unlabelled = None,
    device: Annotated[Texts, device_option("Train for this one's budget. Repeat it.")] = None,
    latency: Annotated[
        Texts, option("TIME", "The device's budget. Default: those of usual phones.")
    ] = None,
    runtime: Annotated[Text, option("NAME", "The devices' runtime.")] = None,
    precision: Annotated[Text, option("TYPE", "The devices' precision. Default: fp32.")] = None,
    threads: Annotated[Number, option("N", "The devices' threads. Default: 1.")] = None,
    recipe: Annotated[Text, option("NAME", _RECIPE)] = None,
    preset: Annotated[Literal["laptop", "paper"] | None, option("laptop|paper", _PRESET)] = None,
    validation: Annotated[Text, option("PATH", "Default: a tenth of the labels.", IMAGES)] = None,
    labels: Annotated[Number, option("N", "Hide all labels but a balanced N.", IMAGES)] = None,
    layout: Layout = None,
    label_column: LabelColumn = None,
    group_pattern: GroupPattern = None,
    group_column: GroupColumn = None,
    fit: Fit = None,
    flip: Flip = None,
    shift: Annotated[
        float | None, option("SHARE", "The largest random shift, as a share of the side.", IMAGES)
    ] = None,
    space: Annotated[Text, space_option("A built-in space or a TOML file.", NETWORK)] = None,
    resolution: Annotated[Number, option("PIXELS", "The input size.", NETWORK)] = None,
    init: Init = None,
    teacher: Teacher = None,
    narrow: Annotated[Texts, option("BUDGET", _NARROW, NETWORK)] = None,
    narrow_count: Annotated[Number, option("N", "Default: 200.", NETWORK)] = None,
    method: Annotated[Text, option("NAME", _METHOD, _STEPS)] = None,
    arch: Annotated[Text, option("TEXT", "fixmatch's network. Default: largest.", _STEPS)] = None,
    steps: Annotated[Number, option("N", "Steps after the warm-up.", _STEPS)] = None,
    warmup_steps: Annotated[Number, option("N", "Steps before the method begins.", _STEPS)] = None,
    batch: Annotated[Number, option("N", "Labelled images in a step.", _STEPS)] = None,
    mu: Annotated[Number, option("N", "Unlabelled images for each labelled.", _STEPS)] = None,
    subnets: Annotated[Number, option("N", "Subnets trained in a step.", _STEPS)] = None,
    threshold: Annotated[
        float | None, option("P", "The confidence that a pseudo-label needs.", _STEPS)
    ] = None,
    learning_rate: _Rate = None,
    warmup_learning_rate: _Rate = None,
    weight_decay: Annotated[float | None, option("RATE", _DECAY, _STEPS)] = None,
    sandwich: Annotated[
        bool | None, flag("--sandwich/--no-sandwich", "Train the smallest each step.", _STEPS)
    ] = None,
    strong_students: Annotated[
        bool | None, flag("--strong-students", "Strong views for all subnets.", _STEPS)
    ] = None,
    seed: Annotated[Number, option("N", "Default: 0.", _STEPS)] = None,
    verbose: Verbose = False,
) -> Outcome | None:
    """Train a supernet on few labels and many unlabelled images.

    lutnas train --data photos/labelled --unlabelled photos/rest --out run/
    """
    options = dict(locals())  # no other local may be assigned before this line
    del options["verbose"]
    result = lutnas.train(**options)
    return Outcome(result, lambda: of_training.training(result, verbose)) if _speaks() else None


def evaluate(
    on_progress: OnProgress,
    run: Annotated[str, Argument(help="A run, a winner, or an ONNX or LiteRT file.")],
    data: Annotated[str, option("PATH", "Labelled images.")],
    arch: Annotated[Texts, Argument(help="Default: smallest, medium and largest.")] = None,
    strangers: Annotated[Text, option("PATH", "Images of none of the classes.")] = None,
    csv: Annotated[Text, option("FILE", "Write every mistake there.")] = None,
    class_names: ClassNames = None,
    mean: Mean = None,
    std: Std = None,
) -> Outcome:
    """Test a winner's files, a run's subnets, or a model of your own.

    lutnas evaluate best/ --data photos/test
    """
    results = lutnas.evaluate(
        run,
        data,
        arch or (),
        strangers=strangers,
        csv=csv,
        class_names=class_names,
        mean=mean,
        std=std,
        on_progress=on_progress,
    )
    return Outcome(results, lambda: of_training.evaluations(results))


def customize(
    on_progress: OnProgress,
    fleet: Annotated[str, Argument(help="A TOML file of sites: device, latency and data.")],
    out: Annotated[str, option("DIR", "The same command resumes.")],
    join: Annotated[
        Text, option("DIR", "A finished fleet, which the file's new sites join.")
    ] = None,
    no_verify: NoVerify = False,
    verbose: Verbose = False,
) -> Outcome | None:
    """Find a network for each device and its own images.

    lutnas customize fleet.toml --out fleet/
    """
    from lutnas.pipeline.fleets.stage import customize_by_folder

    found = customize_by_folder(Path(fleet), Path(out), join, not no_verify, None, on_progress)
    results = list(found.values())
    summaries = (of_winners.search(each, folder, verbose) for folder, each in found.items())
    outcome = Outcome(results, lambda: "\n\n".join(summaries))
    return outcome if _speaks() else None


def _speaks() -> bool:
    """Return whether this process prints the result. Under torchrun, only the first does."""
    return not int(os.environ.get("RANK", 0))
