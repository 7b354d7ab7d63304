"""`lutnas` in a process of its own, forked from a server that has done the slow imports once."""

import json
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

from standins import wait_until

import lutnas
from lutnas.cli import main
from lutnas.profiler import checkup, local, networks, rounds, spot_check, trial

_SLOW_IMPORTS = ["jinja2", "scipy.optimize"]
_SLOW_PARTS = ("lutnas.api.", "lutnas.cli.", "lutnas.devices.", "lutnas.profiler.")


def start_server():
    ours = [module.name for module in pkgutil.walk_packages(lutnas.__path__, "lutnas.")]
    slow = [name for name in ours if name.startswith(_SLOW_PARTS) or name.endswith(".writer")]
    forkserver.set_forkserver_preload([*_SLOW_IMPORTS, *slow])
    forkserver.ensure_running()


def _be_brief():
    """Cut the timing that only buys precision, which these tests do not assert."""
    checkup.SECONDS = trial.SECONDS = trial.LONGEST_S = 0.1
    spot_check.MIN_SECONDS = spot_check.PATIENCE_S = 0
    rounds.MIN_VISITS, rounds.MAX_VISITS = 6, 9
    networks.COUNTS.update(calibration=12, test=4)
    # `doctor` would start another Python, to list this computer's PyTorch Mobile.
    local._xnnpack_torch_version = lambda python: None


def _main(words, environment, logs):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    _be_brief()
    sys.exit(main(words))


class Command:
    """A command under way, which prints JSON."""

    def __init__(self, *words):
        folder = Path(tempfile.mkdtemp())
        self._logs = [folder / "out", folder / "err"]
        for log in self._logs:
            log.touch()
        arguments = ([*map(str, words), "--json"], dict(os.environ), self._logs)
        context = multiprocessing.get_context("forkserver")
        self._process = context.Process(target=_main, args=arguments)
        self._process.start()

    @property
    def out(self):
        return self._logs[0].read_text()

    @property
    def err(self):
        return self._logs[1].read_text()

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def wait_for(self, remark):
        wait_until(lambda: remark in self.err or not self._process.is_alive())
        assert remark in self.err

    def finish(self, status=0):
        """Return its JSON, or its remarks if it is meant to fail."""
        self._process.join(timeout=300)
        self._process.kill()
        assert self._process.exitcode == status, self.err
        assert "Traceback" not in self.err
        return json.loads(self.out) if status == 0 else self.err
