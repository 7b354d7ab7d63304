"""A board's address, as `--device` takes it."""

import re
from typing import NamedTuple

from lutnas.errors import InputError

SCHEME = "ssh://"
# No part can begin with a dash, or hold what a shell reads in a ProxyCommand.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-f:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)


class Address(NamedTuple):
    """What is left out is for the user's ssh configuration to say."""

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
        user = ["-l", self.user] if self.user else []
        return [*user, *(["-p", str(self.port)] if self.port else []), "--", self.host]

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        user, port = f"{self.user}@" * bool(self.user), f":{self.port}" * bool(self.port)
        return f"{SCHEME}{user}{host}{port}"
