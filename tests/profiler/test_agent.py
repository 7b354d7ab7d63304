"""The agent on this computer, with the installed ONNX Runtime."""

import json
import subprocess
import time
from pathlib import Path

import onnxruntime
import pytest
from steered import gated_onnx

from lutnas.devices.link import Pipe
from lutnas.profiler import local
from lutnas.profiler.engine import ModelFile, RefusedError
from lutnas.profiler.remote.agents import SOURCE
from lutnas.profiler.worker import Worker
from lutnas.runtimes import get_runtime
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model import Model
from lutnas.runtimes.model_files import fed_files
from lutnas.spaces import Block


@pytest.fixture
def agent():
    subprocess.run(["cc", "-o", "agent", *SOURCE.glob("*.c"), "-ldl"], check=True)
    [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    core_0_of_many = f"{2**80 + 1:x}"
    pipe = Pipe(["./agent", "onnxruntime", str(library), "1", core_0_of_many])
    worker = Worker(pipe, local._Folder(), ".onnx")
    model = Model.untrained(Block.from_key("pool-r8-i16-o16").graph, "fp32")
    worker.load(0, ModelFile("block", model.input_shape, get_runtime("onnxruntime").write(model)))
    yield worker
    worker.close()


def test_it_warms_up_for_half_a_second_after_a_rest(agent):
    list(agent.time([(0, 1, 1)]))
    time.sleep(0.6)
    asked_s = time.monotonic()
    [visit] = agent.time([(0, 1, 1)])
    assert visit.at_s - asked_s > 0.49
    assert visit.core == 0


@pytest.mark.parametrize(
    ("values", "kind"),
    [({"rate": 16000}, "Sin"), ({"x": 1, "rate": 16000}, "Sin"), ({"rate": 8000}, "Cos")],
)
def test_it_feeds_the_given_values(agent, values, kind):
    files = [(str(gated_onnx("a.onnx")), get_runtime("onnxruntime"))]
    [file] = fed_files(files, Shapes.of(None, None, None, values))
    agent.load(1, ModelFile("profiled", (), file.path, file.feeds))
    kinds = {event["args"].get("op_name") for event in json.loads(agent.events(1))}
    assert kinds & {"Sin", "Cos"} == {kind}


def test_it_starts_again_with_nothing_loaded(agent):
    assert agent.renew()
    assert agent.renew()
    with pytest.raises(RefusedError, match="no such model"):
        list(agent.time([(0, 1, 1)]))
