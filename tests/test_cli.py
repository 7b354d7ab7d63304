import json
import re
from pathlib import Path

import pytest
from standins import LARGE_ARCH, TINY, write_table

import lutnas

ROOT = Path(__file__).parents[1]
COMMANDS = ["demo", "devices", "profile", "predict", "measure", "validate", "search", "export"]
COMMANDS += ["import", "train", "evaluate", "customize"]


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
        ("search --macs 9M --pareto", "exactly one --device"),
        ("export --device standin --csv lut_data", "is a folder"),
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


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    assert f"example:\n  lutnas {command}" in cli(command, "--help").out


def test_demo_runs_the_whole_loop(cli):
    ran = cli("demo", "--space", TINY, "--resolution", 16, "--steps", 20)
    assert ran.status == 0, ran.err
    assert all(word in ran.out for word in ("MACs line", "Retest", "measured", "360 test images"))
    assert Path("lutnas-demo/best/model.onnx").exists()
    assert Path("lutnas-demo/cpu.csv").read_text().startswith("device,runtime,block")


def test_the_documented_example_runs(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    exec(example, {})
    assert "mbv3-small/r32/" in capsys.readouterr().out
    assert Path("best/result.json").exists()


def test_every_public_name_is_documented():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in lutnas.__all__ if f"`{name}" not in page] == []
    assert all(getattr(lutnas, name).__name__ == name for name in lutnas.__all__)


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="thread"):
        lutnas.export("cpu", thread=2)
