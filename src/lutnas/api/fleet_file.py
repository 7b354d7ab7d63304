"""The fleet's TOML file, read strictly."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lutnas.errors import InputError, about
from lutnas.files import read_toml, safe_name
from lutnas.nas.ccdnas.settings import Settings
from lutnas.spaces import load_space
from lutnas.spaces.chain import ChainSpace
from lutnas.spaces.space import RESOLUTIONS
from lutnas.units import check_range, milliseconds

VERSION = 1
MOST_SITES = 256
_REQUIRED = ("device", "latency", "data")
_TEXT = ("name", "test", "runtime", "runtime_version", "precision", "accelerator", "cores")
_OPTIONS = (*_TEXT[2:], "threads", "batch")


@dataclass(frozen=True)
class SitePlan:
    number: int
    name: str
    device: str
    budget_ms: float
    data: Path
    test: Path | None
    options: dict[str, Any]

    @property
    def folder_name(self) -> str:
        return self.name if re.fullmatch(r"\w[\w.-]{0,99}", self.name) else safe_name(self.name)

    def named_in_errors(self) -> AbstractContextManager[None]:
        return about(f"Site {self.number + 1} ({self.name})")


@dataclass(frozen=True)
class Fleet:
    space: ChainSpace
    resolution: int
    settings: Settings
    sites: list[SitePlan]


def read_fleet(path: Path, default_supernet: str = "sampled") -> Fleet:
    fields = read_toml(path)

    def beside(text: str) -> str:
        """A name stays a name, unless there is such a file."""
        return str(found) if (found := path.parent / Path(text).expanduser()).exists() else text

    with about(path):
        _check_keys(fields, ["version", "space", "resolution", "sites", *Settings.__annotations__])
        if (version := fields.pop("version", VERSION)) != VERSION:
            raise InputError(
                f"it has version {version!r}, and this lutnas reads {VERSION}. Upgrade lutnas."
            )
        _check_text(fields, ["space", "extractor"])
        name = fields.pop("space", "fbnetv2-cifar")
        space = load_space(beside(name) if name.lower().endswith(".toml") else name)
        if not isinstance(space, ChainSpace):
            raise InputError(
                f"{space.name} has no choice of operators. Use fbnetv2 or fbnetv2-cifar."
            )
        resolution = fields.pop("resolution", 224 if space.name == "fbnetv2" else 32)
        check_range("resolution", resolution, RESOLUTIONS[0], RESOLUTIONS[-1])
        tables = fields.pop("sites", [])
        if not (isinstance(tables, list) and 0 < len(tables) <= MOST_SITES):
            raise InputError(f"give 1 to {MOST_SITES} sites, each under [[sites]].")
        if "extractor" in fields:
            fields["extractor"] = beside(fields["extractor"])
        settings = Settings(**{"supernet": default_supernet, **fields})
        sites = [_site(number, table, path.parent) for number, table in enumerate(tables)]
        folders = [site.folder_name.casefold() for site in sites]
        for site in sites:
            if folders.index(site.folder_name.casefold()) != site.number:
                raise InputError(f"two sites are called {site.name}. Give each its own `name`.")
    return Fleet(space, resolution, settings, sites)


def _site(number: int, fields: Any, folder: Path) -> SitePlan:
    if not isinstance(fields, dict):
        raise InputError("write each site under [[sites]].")
    with about(f"site {number + 1} ({fields.get('name') or fields.get('device', 'no device')})"):
        _check_keys(fields, [*_REQUIRED, *_TEXT, "threads", "batch"])
        if missing := [key for key in _REQUIRED if key not in fields]:
            raise InputError(f"it lacks {', '.join(missing)}. Add it.")
        _check_text(fields, ["device", "data", *_TEXT])
        paths = {
            key: folder / Path(fields[key]).expanduser()
            for key in ("data", "test")
            if key in fields
        }
        device = fields["device"]
        return SitePlan(
            number,
            fields.get("name") or device.removesuffix(".jsonl"),
            str(folder / device) if device.endswith(".jsonl") else device,
            milliseconds(fields["latency"]),
            paths["data"],
            paths.get("test"),
            {key: fields[key] for key in _OPTIONS if key in fields},
        )


def _check_keys(fields: dict[str, Any], known: list[str]) -> None:
    if unknown := [key for key in fields if key not in known]:
        raise InputError(f"unknown key {unknown[0]!r}. Known: {', '.join(known)}.")


def _check_text(fields: dict[str, Any], keys: list[str]) -> None:
    for key in keys:
        if key in fields and not (
            isinstance(fields[key], str) and fields[key].isprintable() and fields[key]
        ):
            raise InputError(f"{key} is {fields[key]!r}. Give it as text, in single quotes.")
