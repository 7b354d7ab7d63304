"""A board through the user's own ssh, with their configuration, keys and known hosts."""

import atexit
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import NamedTuple

from lutnas.devices.base import LostError
from lutnas.devices.link import Finished, Link, Pipe, marked, read_marked
from lutnas.errors import InputError, RunError

SCHEME = "ssh://"
# No part can begin with a dash, or hold what a shell reads in a ProxyCommand.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-f:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)

_OPTIONS = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    # A host's configured forwardings could fail, and its configured command would replace ours.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
]
_LOGIN_S = 30
_SLOWEST_BYTES_A_SECOND = 200_000
_ADVICE = {
    "Host key verification failed": "has a host key that ssh does not know, or that has changed. "
    "Log in once with ssh, and check the key's fingerprint.",
    "Permission denied": "took none of your keys, and lutnas never asks for a password. "
    "Send it one with ssh-copy-id, and unlock a key that has a passphrase with ssh-add.",
    "Could not resolve": "has a name that cannot be found. Check it, or give its IP address.",
}


class Address(NamedTuple):
    """An SSH address. The user's ssh configuration supplies any part that is None."""

    user: str | None
    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _ADDRESS.fullmatch(text)
        if not match or not 0 < int(match["port"] or 22) < 2**16:
            raise InputError(
                "That is no board's address. Write it as ssh://USER@HOST or ssh://USER@HOST:PORT, "
                "with no password or path. HOST may be a name from ~/.ssh/config."
            )
        port = int(match["port"]) if match["port"] else None
        return cls(match["user"], match["host"] or match["ipv6"], port)

    @property
    def arguments(self) -> list[str]:
        """The arguments that give this address to ssh."""
        user = ["-l", self.user] if self.user else []
        port = ["-p", str(self.port)] if self.port else []
        return [*user, *port, "--", self.host]

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        user = f"{self.user}@" if self.user else ""
        port = f":{self.port}" if self.port else ""
        return f"{SCHEME}{user}{host}{port}"


class SshLink(Link):
    """A link whose commands and files share one login, since a login takes a third of a second."""

    def __init__(self, address: Address) -> None:
        self.serial = str(address)
        self._address = address
        self._shell: Pipe | None = None
        self._lock = Lock()
        atexit.register(self._hang_up)

    def open(self, command: str) -> Pipe:
        shell = self._log_in()
        shell.send(f"{command}; exit\n".encode())
        return shell

    def run(self, command: str, timeout_s: float = 30) -> Finished:
        with self._shared_shell() as shell:
            return _run(shell, marked(command), timeout_s)

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        # The shell must never read the file as commands. So we send it only once the shell has
        # read this whole line, and a shell that could not take all of it exits.
        receive = marked(f"head -c {len(data)} >{path}", source="")
        with self._shared_shell() as shell:
            _run(shell, f"{marked(':')}; {receive}; [ $s = 0 ] || exit", timeout_s)
            shell.send(data)
            status, output = read_marked(shell, timeout_s + len(data) / _SLOWEST_BYTES_A_SECOND)
            if status:
                raise RunError(output.strip()[-200:])

    def reconnect(self, is_overdue: bool) -> None:
        """Do nothing, since the next command logs in again."""

    @contextmanager
    def _shared_shell(self) -> Iterator[Pipe]:
        """Yield the shared shell to one caller at a time, logging in again if it has ended."""
        with self._lock:
            if self._shell and self._shell.has_ended:
                self._hang_up()
            self._shell = self._shell or self._log_in()
            try:
                yield self._shell
            except BaseException:  # an answer may be half read
                self._hang_up()
                raise

    def _log_in(self) -> Pipe:
        ssh = shutil.which("ssh")
        if not ssh:
            raise InputError(
                "A board needs ssh, which is not on the PATH. Install OpenSSH's client."
            )
        options = [word for option in _OPTIONS for word in ("-o", option)]
        # A jump host's ssh does not inherit BatchMode, but cannot ask without a terminal.
        shell = Pipe(
            [ssh, "-T", *options, *self._address.arguments, "sh"],
            "ssh",
            env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=True,
        )
        try:
            _run(shell, f"cd; export LC_ALL=C; {marked(':')}", _LOGIN_S)  # skips any greeting
        except BaseException:
            shell.close()
            raise
        return shell

    def _hang_up(self) -> None:
        shell = self._shell
        self._shell = None
        if shell:
            shell.close()


@cache
def link_to(address: Address) -> SshLink:
    return SshLink(address)


def advice(error: LostError) -> str:
    """Return advice for a failed login, worded to follow the board's address.

    It leaves out ssh's names for the host and the user, which the configuration may have set.
    """
    message = str(error)
    for sign, words in _ADVICE.items():
        if sign in message:
            return words
    cause = message.rpartition(": ")[2].partition(" by ")[0].rstrip(".")
    return f"cannot be reached ({cause}). Check that it is on, and that you can log in with ssh."


def _run(shell: Pipe, line: str, timeout_s: float) -> Finished:
    shell.send(f"{line}\n".encode())
    return read_marked(shell, timeout_s)
