"""The commands and their options. Imports nothing heavy, so that --help is instant."""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence

from lutnas import __version__
from lutnas.cli.completion import SHELLS, complete

_ARCH = "mbv3-large/r224/w1/k3e3-k5e4/k7e6-k3e3-k3e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4"
_DEVICE = "a stored table's name or path, cpu, cuda[:N], mps, or a phone (s23, a serial, HOST:PORT)"
_CHOOSING = "These choose among stored tables. Defaults apply only when one is made."


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="lutnas",
        description="Profile a device, predict latencies, and find a network that meets a budget.",
        epilog="Tables live in ./lut_data, or in $LUTNAS_DATA. To begin, try: lutnas demo",
    )
    parser.add_argument("--version", action="version", version=f"lutnas {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str) -> ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  lutnas {name} {example}",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or every new option could break somebody's script
        )
        sub.add_argument("--json", action="store_true", help="print one JSON document")
        return sub

    def table_command(name: str, summary: str, example: str) -> ArgumentParser:
        sub = command(name, summary, f"--device cpu {example}")
        sub.add_argument("--device", required=True, help=_DEVICE)
        _add_table_options(sub)
        return sub

    demo = command("demo", "run the whole loop on this computer", "--out demo/")
    demo.add_argument("--out", metavar="DIR", default="lutnas-demo", help="default: %(default)s")
    demo.add_argument("--space", default="mbv3-compact", help="default: %(default)s")
    demo.add_argument("--resolution", type=int, default=32, help="default: %(default)s")
    demo.add_argument("--steps", type=int, default=120, metavar="N", help="default: %(default)s")

    command("devices", "list attached devices and stored tables", "")

    profile = command("profile", "build or resume a device's table", "--device s23")
    profile.add_argument(
        "--device", required=True, action="append", help=f"{_DEVICE}; repeat it for several"
    )
    _add_table_options(profile)
    profile.add_argument("--name", help="store the table under this name")
    profile.add_argument(
        "--force", action="store_true", help="start again; the old table stays until then"
    )
    profile.add_argument("--quick", action="store_true", help="time only 20 whole networks")
    profile.add_argument(
        "--blocks", type=int, metavar="N", help="time only N blocks (default: all, up to 500)"
    )

    predict = table_command("predict", "predict latencies, with a 90%% interval", _ARCH)
    predict.description = "Predict latencies, with a 90% interval."
    predict.add_argument("arch", nargs="*", metavar="ARCH", help="architecture strings")
    predict.add_argument("--archs", metavar="FILE", help="one architecture a line; - is stdin")
    predict.add_argument("--breakdown", action="store_true", help="show each block's cost")

    measure = table_command("measure", "time whole networks on the device", "best/model.onnx")
    measure.add_argument("models", nargs="+", metavar="ARCH|MODEL_FILE")

    validate = table_command("validate", "check a table against fresh networks", "--networks 50")
    validate.add_argument(
        "--networks", type=int, default=30, metavar="N", help="default: %(default)s"
    )

    _add_search_options(
        command(
            "search",
            "find the best network within a budget",
            "--device cpu --latency 3ms --out best/",
        )
    )

    export = command("export", "write tables or searches as CSV", "--device cpu --csv cpu.csv")
    export.add_argument(
        "rows",
        nargs="?",
        choices=["blocks", "networks", "samples", "candidates"],
        default="blocks",
        help="a row for each block (default), whole network, timed call, or candidate of a search",
    )
    _add_gathering_options(export)
    export.add_argument("--csv", metavar="FILE", help="default: standard output")
    export.add_argument("--yaml", metavar="FILE", help="in Once-for-All's form")
    export.add_argument("--features", action="store_true", help="only CCDNAS's device features")

    report = command("report", "plot tables, searches and training", "--out report.html")
    _add_gathering_options(report)
    report.add_argument(
        "--out", metavar="FILE.html", default="report.html", help="default: %(default)s"
    )
    report.add_argument("--arch", help="the network to break down by block (default: the largest)")
    report.add_argument("--plots", metavar="DIR", help="also write each plot to this folder")
    report.add_argument("--format", choices=["png", "svg"], default="png", help="of those plots")

    imports = command(
        "import", "store latencies from a file", "224_lookup_table.yaml --device note10"
    )
    imports.add_argument(
        "file",
        metavar="FILE",
        help="our CSV, Once-for-All's YAML or a folder of them, or a CSV of arch,latency_ms",
    )
    imports.add_argument("--device", required=True, metavar="NAME", help="the new table's name")
    imports.add_argument("--force", action="store_true", help="replace an earlier import")
    _add_table_options(imports, "These say what the file does not, such as its runtime.")

    _add_training_options(
        command(
            "train",
            "train a supernet on few labels and many unlabelled images",
            "--data photos/labelled --unlabelled photos/rest --out run/",
        )
    )

    evaluate = command("evaluate", "test a run's subnets", "run/ --data photos/test smallest")
    evaluate.add_argument("run", metavar="RUN", help="the folder that train wrote")
    evaluate.add_argument("--data", required=True, metavar="PATH", help="labelled images")
    evaluate.add_argument(
        "arch", nargs="*", metavar="ARCH", help="default: smallest, medium and largest"
    )

    customize = command(
        "customize", "find a network for each device and its own images", "fleet.toml --out fleet/"
    )
    customize.add_argument(
        "fleet", metavar="FLEET.toml", help="the sites: device, latency and data"
    )
    customize.add_argument("--out", required=True, metavar="DIR", help="the same command resumes")
    customize.add_argument("--no-verify", action="store_true", help="do not measure the finalists")

    completion = command("completion", "print a shell's completion script", "bash >> ~/.bashrc")
    completion.add_argument("shell", choices=SHELLS)

    if "_ARGCOMPLETE" in os.environ:
        complete(parser, list(commands.choices.values()))
    return parser


def parse(argv: Sequence[str] | None) -> Namespace:
    """Architectures may also follow options, which argparse alone does not allow."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    if isinstance(getattr(arguments, "arch", None), list) and not any(w[:1] == "-" for w in rest):
        arguments.arch += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _add_training_options(train: ArgumentParser) -> None:
    add = train.add_argument
    add("--out", required=True, metavar="RUN", help="a folder; the same command resumes the run")
    add(
        "--preset",
        choices=["laptop", "paper"],
        help="default: paper on a GPU, otherwise laptop. The options below override it",
    )

    add = train.add_argument_group("images").add_argument
    add("--data", required=True, metavar="PATH", help="class folders, a zip, or a known data set")
    add("--unlabelled", metavar="PATH", help="more images, in any folders")
    add("--validation", metavar="PATH", help="default: a tenth of the labels, or hidden ones")
    add("--labels", type=int, metavar="N", help="hide all labels but a balanced N")
    add("--no-flip", dest="flip", action="store_false", default=None, help="for digits or text")
    add("--shift", type=float, metavar="SHARE", help="of the side, that a view may move by")

    add = train.add_argument_group("the network").add_argument
    add("--space", help="a built-in space or a TOML file")
    add("--resolution", type=int, metavar="PIXELS")
    add(
        "--init",
        metavar="SOURCE",
        help="a timm MobileNetV3 by hub name or file, an earlier run, none (the laptop preset's), "
        "or auto (the paper preset's): the space's own MobileNetV3 if it can be downloaded",
    )
    add(
        "--teacher",
        metavar="SOURCE",
        help="a ResNet to distil, by hub name or file, or none. For colour images the laptop "
        "preset takes timm/resnet18.a1_in1k if it can be downloaded",
    )
    add(
        "--narrow",
        action="append",
        metavar="BUDGET",
        help="train only subnets for this budget: s23=20ms, or MACs as 60M or 50M-90M; repeat it",
    )
    add("--narrow-count", type=int, metavar="N", help="default: 200")

    add = train.add_argument_group("training").add_argument
    add("--method", help="matchnas (default), spos, spos-fixmatch, fixmatch or control")
    add("--arch", help="the one network of fixmatch (default: largest)")
    add("--steps", type=int, metavar="N", help="after the warm-up")
    add("--warmup-steps", type=int, metavar="N")
    add("--batch", type=int, metavar="N", help="labelled images in a step")
    add("--mu", type=int, metavar="N", help="unlabelled images for each labelled one")
    add("--subnets", type=int, metavar="N", help="trained in a step")
    add("--threshold", type=float, metavar="P", help="the confidence that a pseudo-label needs")
    add("--learning-rate", type=float, metavar="RATE")
    add("--warmup-learning-rate", type=float, metavar="RATE")
    add("--weight-decay", type=float, metavar="RATE")
    add("--sandwich", action=BooleanOptionalAction, help="BigNAS: train the smallest each step")
    add("--strong-students", action="store_true", default=None, help="strong views for all subnets")
    add("--seed", type=int, metavar="N", help="default: 0")


def _add_search_options(search: ArgumentParser) -> None:
    add = search.add_argument
    add("--device", action="append", default=[], help=f"{_DEVICE}; repeat it with --latency")
    add(
        "--latency",
        action="append",
        nargs="+",  # for an unquoted "20 ms"
        default=[],
        metavar=("TIME", "UNIT"),
        help="such as 20, 20ms or 0.02s",
    )
    add("--macs", metavar="N", help="most multiply-accumulates, such as 150M")
    add("--params", metavar="N", help="most parameters, such as 3.5M")
    add("--out", metavar="DIR", help="for the model and result.json (default: best/DEVICE-BUDGET)")
    add(
        "--score",
        choices=["zen", "macs", "agreement", "accuracy"],
        help="what to maximise (default: agreement with --supernet, otherwise zen)",
    )
    add("--data", metavar="PATH", help="labelled images to test the exported file on")
    add(
        "--strategy",
        choices=["exact", "random"],
        default="exact",
        help="solve exactly (default), or take the best of 20 random subnets as MatchNAS does",
    )
    add(
        "--statistic",
        choices=["median", "p90"],
        default="median",
        help="hold the budget to the undisturbed median (default), or to the 90th percentile",
    )
    add("--no-verify", action="store_true", help="do not measure the finalists")
    add("--seed", type=int, default=0, help="for --strategy random")
    add(
        "--pareto",
        nargs="?",
        const="",
        metavar="FILE",
        help="write the latency-score front as CSV (default: pareto.csv in --out, or, with no "
        "budget, standard output)",
    )
    _add_table_options(search)


def _add_gathering_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--device",
        action="append",
        help="a table's name or path; repeat it (default: all of yours)",
    )
    add("--all", action="store_true", help="every table of each --device, where it has several")
    _add_table_options(parser)


def _add_table_options(parser: ArgumentParser, purpose: str = _CHOOSING) -> None:
    add = parser.add_argument_group("the table", purpose).add_argument
    add("--supernet", metavar="RUN", help="a trained run, which gives the next three")
    add(
        "--space",
        help="mbv3-large (default), mbv3-small, mbv3-compact, ofa-mbv3, fbnetv2, fbnetv2-cifar, "
        "or a TOML file",
    )
    add("--resolution", type=int, metavar="PIXELS", help="default: 224")
    add("--classes", type=int, metavar="N", help="default: the table's, or 1000")
    add(
        "--runtime",
        help="onnxruntime (default on cpu), torch (default on a GPU), litert (default on a "
        "phone), pytorch-mobile or executorch",
    )
    add("--runtime-version", metavar="VERSION", help="default: the installed one")
    add("--threads", type=int, metavar="N", help="default: 1")
    add("--precision", help="fp32 (default), int8, or fp16 on a GPU")
    add("--accelerator", help="cpu (default), or gpu on a phone")
    add("--cores", help="a list such as 2,3; on a phone also big (default), mid or little")
    add("--batch", type=int, metavar="N", help="default: 1")
    add(
        "--runner",
        metavar="PATH",
        help="the makers' benchmark program for a phone; on this computer, for pytorch-mobile, "
        "a Python whose torch has XNNPACK. It is remembered",
    )
    add("--runtime-lib", metavar="PATH", help="your own Android library, or its .aar or .apk")
    add("--agent", metavar="PATH", help="our agent, built for a phone that is not arm64")
