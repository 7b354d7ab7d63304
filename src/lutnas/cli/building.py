"""The build command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lutnas
from lutnas.cli import options as shared
from lutnas.cli.command import Outcome
from lutnas.cli.options import NETWORK, Number, Text, Texts, option
from lutnas.cli.summaries import of_winners
from lutnas.progress import OnProgress

_RECIPE = "distil, fine-tune, matchnas or linear-head. Default: by cross-validation."
_COMPARE = "A classifier to test and time beside the winner. May be repeated."
_FROM = Option(
    "--from",
    metavar="MODEL",
    help="An ONNX or LiteRT classifier to make fit. The photos then need no labels.",
    rich_help_panel=shared.OWN_MODEL,
)


def build(
    on_progress: OnProgress,
    photos: Annotated[str, Argument(help="Class folders, images with a CSV, Parquet or a zip.")],
    device: shared.Devices = None,
    latency: shared.Latencies = None,
    unlabelled: shared.Unlabelled = None,
    test: Annotated[Text, option("PATH", "Other labelled images, to test the winner on.")] = None,
    strangers: shared.Strangers = None,
    time: Annotated[Text, option("TIME", "To spend, apart from downloads. Default: 15min.")] = None,
    out: Annotated[str, option("DIR", "For the model. Its run goes in DIR-runs.")] = "best",
    from_model: Annotated[Text, _FROM] = None,
    compare: Annotated[Texts, option("MODEL", _COMPARE, shared.OWN_MODEL)] = None,
    class_names: shared.ClassNames = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    macs: shared.Macs = None,
    params: shared.Params = None,
    memory: shared.Memory = None,
    size: shared.Size = None,
    margin: shared.Margin = None,
    statistic: shared.Statistic = "median",
    fps: shared.Fps = None,
    duration: shared.Duration = None,
    no_verify: shared.NoVerify = False,
    layout: shared.Layout = None,
    label_column: shared.LabelColumn = None,
    group_pattern: shared.GroupPattern = None,
    group_column: shared.GroupColumn = None,
    fit: shared.Fit = None,
    flip: shared.Flip = None,
    recipe: Annotated[Text, option("NAME", _RECIPE, NETWORK)] = None,
    teacher: shared.Teacher = None,
    init: shared.Init = None,
    steps: Annotated[Number, option("N", "Training steps, in place of --time.", NETWORK)] = None,
    seed: Annotated[Number, option("N", "Default: 0.", NETWORK)] = None,
    verbose: shared.Verbose = False,
    **options: Any,
) -> Outcome:
    """From photos to a model that meets its budget, in one command.

    lutnas build photos/ --device s23 --latency 20ms --out best/
    """
    given = dict(locals())  # no other local may be assigned before this line
    del given["options"], given["no_verify"], given["verbose"]
    result = lutnas.build(**given, verify=not no_verify, **options)
    return Outcome(result, lambda: of_winners.build(result, Path(out), verbose))
