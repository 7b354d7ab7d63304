"""The commands and their options. Imports nothing heavy, so that --help is instant."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter

from lutnas import __version__

_ARCH = "mbv3-large/r224/w1/k3e3-k5e4/k7e6-k3e3-k3e4/k3e3-k3e3/k5e6-k5e6/k3e4-k3e4"
_DEVICE = "a stored table's name or path, cpu, cuda[:N], mps, or a phone (s23, a serial, HOST:PORT)"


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
    demo.add_argument("--space", default="mbv3-small", help="default: %(default)s")
    demo.add_argument("--resolution", type=int, default=224, help="default: %(default)s")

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

    export = table_command("export", "write a table as CSV", "--csv cpu.csv")
    export.add_argument("--csv", metavar="FILE", help="default: standard output")
    return parser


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


def _add_table_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "the table", "These choose among stored tables. Defaults apply only when one is made."
    ).add_argument
    add("--space", help="mbv3-large (default), mbv3-small, ofa-mbv3, or a TOML file")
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
