import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pictures import QUICK, flags, write_classes
from standins import LARGE_ARCH, TINY, write_table

import lutnas
from lutnas.cli import command as shared
from lutnas.cli.progress_bar import ProgressBar

ROOT = Path(__file__).parents[2]
COMMANDS = [
    "build",
    "demo",
    "devices",
    "profile",
    "predict",
    "measure",
    "validate",
    "search",
    "export",
]
COMMANDS += ["import", "train", "evaluate", "customize", "report", "completion"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("profile --device toaster", "Unknown device 'toaster'. Attached: cpu.*standin"),
        (f"predict --device toaster {LARGE_ARCH}", "Unknown device"),
        ("search --device toaster --latency 3", "Unknown device"),
        (
            "profile --device cpu --space big",
            "mbv3-compact, mbv3-large, mbv3-small, ofa-mbv3, tiny",
        ),
        ("profile --device cpu --space gone.toml", "Cannot read gone.toml"),
        ("profile --device cpu --runtime caffe", "Unknown runtime 'caffe'. Use onnxruntime"),
        ("profile --device cpu --precision fp8", "Use --precision fp32"),
        ("profile --device cpu --runtime-version 0.1", "is installed, not 0.1"),
        ("profile --device cpu --accelerator npu", "no accelerator 'npu'"),
        ("profile --device cpu --threads 0", "from 1 to"),
        ("profile --device cpu --resolution 99999", "from 8 to 1024"),
        ("profile --device cpu --cores 9999", "has no cores"),
        ("profile --device cpu --name=", "cannot name a table"),
        (f"predict --device cpu {LARGE_ARCH}", "run: lutnas profile --device cpu"),
        (f"predict --device cpu {LARGE_ARCH} --resolution 32", "--resolution is 32, not 224"),
        (f"predict --device cpu {LARGE_ARCH.replace('k7', 'k9')}", "allowed: 3, 5, 7"),
        ("predict --device standin", "no architecture"),
        ("predict --device standin --archs gone.txt", "Cannot read gone.txt"),
        ("measure --device cpu gone.onnx", "no model file gone.onnx"),
        ("measure --device cpu junk.onnx", "cannot run junk.onnx"),
        ("validate --device standin --networks 0", "from 1 to"),
        ("search --device cpu", "Give a budget"),
        ("search --latency 3", "Give each latency budget its device"),
        ("search --device cpu --latency soon", "not a latency"),
        ("search --device cpu --latency 3 --out junk.onnx", "is a file, not a folder"),
        ("search --macs 9M --pareto a.csv", "exactly one --device"),
        ("export --device standin --csv lut_data", "is a folder"),
        ("export networks --yaml a.yaml", "one table's blocks"),
        ("export --features", "Give one --device"),
        ("export --resolution 8", "No usable table in lut_data fits"),
        ("report --device toaster", "Unknown device"),
        ("report --device cpu", "run: lutnas profile --device cpu"),
        ("report --out report.png", "add --plots"),
        ("report --plots junk.onnx", "is a file, not a folder"),
        ("report --arch tiny/r224/w1/k9e2/k3e2", "allowed: 3, 5"),
        ("report --supernet gone", "Give the --out folder of `lutnas train`"),
    ],
)
def test_bad_input_gets_a_short_message_and_changes_nothing(cli, store, command, message):
    write_table(store, space=TINY)
    Path("junk.onnx").write_text("not a model")
    before = sorted(Path().rglob("*"))
    ran = cli(*command.split(), "--json")
    assert ran.status == 2
    assert re.search(message, ran.err)
    assert len(ran.err) < 500
    assert json.loads(ran.out)["error"] in ran.err
    assert sorted(Path().rglob("*")) == before


@pytest.fixture
def parsed(cli, monkeypatch):
    """The arguments that a line gives its command, which is not run."""

    def parse(line):
        calls = []
        monkeypatch.setattr(
            shared, "_run", lambda _, arguments, as_json: calls.append(arguments) or 0
        )
        ran = cli(*line.split())
        assert ran.status == 0, ran.err
        return calls[0]

    return parse


@pytest.mark.parametrize("command", COMMANDS)
def test_the_example_in_the_help_parses(cli, parsed, command):
    example = cli(command, "-h").out.partition("Example: lutnas")[2].partition(">")[0]
    assert example.split()[0] == command
    parsed(example)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("search --latency 20 ms --device a --latency 3 --device b", {"latency": ["20 ms", "3"]}),
        ("search --pareto - --device a", {"pareto": "-", "device": ["a"]}),
        ("search --pareto front.csv", {"pareto": "front.csv"}),
        ("predict one --device a two --breakdown three", {"arch": ["one", "two", "three"]}),
        ("train --data d --out o", {"sandwich": None, "strong_students": None, "flip": None}),
        ("train --data d --out o --no-sandwich", {"sandwich": False}),
        ("train --data=d --out=o --strong-students", {"strong_students": True}),
    ],
)
def test_released_spellings(parsed, line, wanted):
    arguments = parsed(line)
    assert {key: arguments[key] for key in wanted} == wanted


def test_a_folder_after_a_bare_budget_is_not_its_unit(parsed):
    Path("photos").mkdir()
    assert parsed("build --device a --latency 20 photos")["latency"] == ["20"]


def test_piped_help_is_whole_and_plain_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lutnas", "train", "--help"]
    environment = os.environ | {"GITHUB_ACTIONS": "1", "COLUMNS": "80"}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "--warmup-learning-rate" in ran.stdout
    assert not re.search("[\x1b\u2026]", ran.stdout)
    assert not re.search(r"\| +(numpy|torch|PIL)$", ran.stderr, re.MULTILINE)


def test_text_that_looks_like_markup_prints_as_it_is(cli, store, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    name = "[red]" + "x" * 80 + ":smile:[/]"
    write_table(store, space=TINY, name=name)
    assert f"  {name}  tiny at" in cli("devices").out
    write_classes(Path("photos"), 3, 0)
    next(Path("photos").iterdir()).rename("photos/[red]")
    ran = cli("train", "--data", "photos", "--out", "[red]", *flags(QUICK))
    assert ran.out.startswith("[red]: tiny")
    assert "\x1b" not in ran.out + ran.err


def test_a_terminal_gets_a_bar_and_remarks_stay_above_it(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    with ProgressBar(terminal) as show:
        show(lutnas.Progress("Timing [red]", 0.5, 200))
        show(lutnas.Progress("A [b]remark"))
    shown = terminal.getvalue()
    assert shown.index("\u2501") < shown.index("50% Timing [red], 3 min left")
    assert shown.endswith("A [b]remark\n")


@pytest.mark.parametrize(
    ("typed", "offers"),
    [
        ("lutnas rep", {"report"}),
        ("lutnas export --device st", {"standin"}),
        ("lutnas export sa", {"samples"}),
        ("lutnas profile --space fb", {"fbnetv2", "fbnetv2-cifar"}),
        ("lutnas search --stat", {"--statistic"}),
    ],
)
def test_bash_completes(cli, store, typed, offers):
    write_table(store, space=TINY)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = f"""{cli("completion", "bash").out}
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        $(complete -p lutnas | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    words = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert set(words.decode().split()) == offers


def test_demo_runs_the_whole_loop(cli):
    ran = cli("demo", "--space", TINY, "--resolution", 16, "--steps", 20)
    assert ran.status == 0, ran.err
    assert all(word in ran.out for word in ("on average", "measured", "360 test images"))
    assert Path("lutnas-demo/best/model.onnx").exists()
    assert "Validation accuracy" in Path("lutnas-demo/best/report.html").read_text("utf-8")
    assert Path("lutnas-demo/cpu.csv").read_text().startswith("device,runtime,block")


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="thread"):
        lutnas.export("cpu", thread=2)
