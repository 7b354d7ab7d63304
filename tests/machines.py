"""Two machines that share nothing but a cable: network namespaces in the rig, under torchrun."""

import os
import subprocess
import sys
import time
from pathlib import Path

from standins import wait_until

ADDRESSES = ["10.9.0.1", "10.9.0.2"]


class Machines:
    """Each works in the folder that has its rank for a name."""

    def __enter__(self):
        self.holders = [subprocess.Popen(["unshare", "--net", "sleep", "inf"]) for _ in ADDRESSES]
        self.running, ours = [], os.readlink("/proc/self/ns/net")
        wait_until(lambda: all(os.readlink(f"/proc/{h.pid}/ns/net") != ours for h in self.holders))
        first, second = (holder.pid for holder in self.holders)
        cable = f"ip link add cable netns {first} type veth peer name cable netns {second}"
        subprocess.run(cable.split(), check=True)
        for rank, address in enumerate(ADDRESSES):
            Path(str(rank)).mkdir()
            self._ip(rank, f"address add {address}/24 dev cable")
            self._ip(rank, "link set lo up")
            self._ip(rank, "link set cable up")
        return self

    def __exit__(self, *_):
        for process in [*self.running, *self.holders]:
            process.terminate()
            process.wait()

    def start(self, *words):
        self.running = []
        for rank in range(len(ADDRESSES)):
            launch = [*self._inside(rank), sys.executable, "-m", "torch.distributed.run"]
            launch += ["--nnodes=2", f"--node-rank={rank}", f"--master-addr={ADDRESSES[0]}"]
            launch += ["-m", "lutnas", *map(str, words), "--json"]
            own = {"GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
            own |= {"LUTNAS_DATA": "lut_data", "LUTNAS_NO_ADB": "1"}
            own["LUTNAS_HOME"] = str(Path(str(rank), "home").absolute())
            with open(f"{rank}.out", "w") as out, open(f"{rank}.err", "w") as err:
                options = {"cwd": str(rank), "env": os.environ | own, "stdout": out, "stderr": err}
                self.running.append(subprocess.Popen(launch, **options))

    def wait_for(self, pattern):
        """Until the first has written such a file."""
        while not any(Path("0").glob(pattern)):
            assert self.running[0].poll() is None, self.remarks(0)
            time.sleep(0.02)

    def cut(self):
        """Return their exit statuses. Packets vanish, as when a switch between them fails."""
        self._ip(1, "link set cable down")
        statuses = self.statuses()
        self._ip(1, "link set cable up")
        return statuses

    def statuses(self):
        return [process.wait(timeout=300) for process in self.running]

    def remarks(self, rank):
        return Path(f"{rank}.err").read_text()

    def bytes_sent(self):
        counters = Path(f"/proc/{self.holders[0].pid}/net/dev").read_text()
        return int(counters.partition("cable:")[2].split()[8])

    def _inside(self, rank):
        return ["nsenter", f"--net=/proc/{self.holders[rank].pid}/ns/net"]

    def _ip(self, rank, words):
        subprocess.run([*self._inside(rank), "ip", *words.split()], check=True)
