"""LiteRT's GPU accelerator on this computer. SwiftShader stands in for a real GPU."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from graphs import conv_tflite, lrn_tflite
from standins import FEW

import lutnas
from lutnas.lut_data.table import BlockTable
from lutnas.profiler import bench
from lutnas.winner import on_gpu

SMALL = {"space": FEW, "resolution": 16, "classes": 4}


def test_a_table_names_its_gpu_and_serves_a_search(cli, monkeypatch):
    table = lutnas.profile("cpu", accelerator="gpu", **SMALL)
    header = BlockTable.read(table.path).header
    conditions = header.conditions
    assert (conditions.runtime, conditions.precision, table.backend) == ("litert", "fp16", "GPU")
    assert "SwiftShader" in conditions.hardware.model
    assert "a software adapter" in conditions.hardware.model
    assert "--precision" not in header.profile_command()
    winner = lutnas.search("cpu", "1s", out="best")
    assert winner.devices[0].verified
    assert any("off the CPU's" in note for note in winner.notes)

    monkeypatch.setattr(bench, "_GPU_NAMES", {"cpu": "another"})
    assert not lutnas.search("cpu", "1s").devices[0].verified


def test_a_call_waits_for_the_gpu():
    """Queueing takes as long for either, and the work is 256 times as much."""
    files = [conv_tflite(f"{side}.tflite", [1, side, side, 32]) for side in (8, 128)]
    small, large = lutnas.measure("cpu", files, accelerator="gpu")
    assert large.p50_ms > 10 * small.p50_ms
    assert (large.backend, large.precision, large.peak_memory_mb) == ("GPU", "fp16", None)


def test_what_is_left_to_the_cpu_is_named(cli):
    files = [lrn_tflite("half.tflite", 2), conv_tflite("whole.tflite", [-1, 8, 8, 3])]
    measure = ("measure", "--device", "cpu", "--accelerator", "gpu")
    shown = cli(*measure, *files, "--precision", "fp32").out
    assert "half.tflite: on GPU for 2 of 4 operators (50%), refusing LOCAL_RESPONSE" in shown
    assert "the CPU would be timed" in cli(*measure, lrn_tflite("none.tflite", 0)).err
    assert "shapes in its file" in cli(*measure, "whole.tflite", "--shape", "2x8x8x3").err


def test_no_gpu_is_refused_with_the_fix(cli, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "none.json")
    monkeypatch.setattr(bench, "_GPU_NAMES", {})
    ran = cli("profile", "--device", "cpu", "--accelerator", "gpu")
    assert (ran.status, "Vulkan driver" in ran.err) == (2, True)


@pytest.mark.parametrize("spoil", [lambda logits: logits[:, ::-1], lambda logits: logits * np.nan])
def test_a_gpu_with_wrong_numbers_gets_no_file(trained, monkeypatch, spoil):
    lutnas.search(macs="1G", supernet=trained[0].run, score="macs", out="best")
    on_this_gpu = {"device": "cpu", "accelerator": "gpu", "out": "gpu"}
    assert "off the CPU's" in lutnas.convert("best", **on_this_gpu).notes[-1]
    shutil.rmtree("gpu")
    real = on_gpu.file_logits  # A faulty driver is stood in for by spoiling its answers.
    monkeypatch.setattr(on_gpu, "file_logits", lambda *arguments: spoil(real(*arguments)))
    with pytest.raises(lutnas.RunError, match="Use --precision fp32"):
        lutnas.convert("best", **on_this_gpu)
    assert not Path("gpu/model.tflite").exists()
