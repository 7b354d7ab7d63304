"""The fleet's TOML file, read strictly."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from lutnas._util.files import read_toml, safe_name
from lutnas._util.toml_schema import Strict, validated
from lutnas._util.units import check_range, milliseconds
from lutnas.conditions import DEFAULTS
from lutnas.errors import InputError, about
from lutnas.images.catalogue import Fit
from lutnas.nas.ccdnas.photo_start import START_FILE
from lutnas.nas.ccdnas.settings import ON_PHOTOS, Settings, Text
from lutnas.nas.ccdnas.sites import saved
from lutnas.nas.pretrained.stock import SPACE
from lutnas.spaces import Space, load_space
from lutnas.spaces.donors import DonorSpace
from lutnas.spaces.space import RESOLUTIONS

VERSION = 1
MOST_SITES = 256
_OF_CHAINS = {"supernet", "extractor"}  # keys that only a chain space has
_SITES = f"1 to {MOST_SITES} sites, each under [[sites]]"


class _File(Strict):
    """The file's top-level keys, apart from those of `Settings`."""

    sites: Annotated[
        list[dict[str, Any]], Meta(min_length=1, max_length=MOST_SITES, description=_SITES)
    ]
    version: Any = VERSION
    space: Text | None = None
    resolution: Any = None
    init: Text | None = None
    teacher: Text | None = None


class _SiteTable(Strict):
    """A site's keys, apart from the conditions of its latency table."""

    device: Text
    latency: Any
    data: Text
    name: Text | None = None
    test: Text | None = None
    unlabelled: Text | None = None
    fit: Annotated[Fit, Meta(description="crop, pad or stretch")] | None = None
    group_pattern: Text | None = None
    group_column: Text | None = None


@dataclass(frozen=True)
class SitePlan:
    number: int
    name: str
    device: str
    budget_ms: float
    data: Path
    test: Path | None
    unlabelled: Path | None
    options: dict[str, Any]
    of_images: dict[str, Any]  # as `train` takes them

    @property
    def folder_name(self) -> str:
        return self.name if re.fullmatch(r"\w[\w.-]{0,99}", self.name) else safe_name(self.name)

    def named_in_errors(self) -> AbstractContextManager[None]:
        return about(f"Site {self.number + 1} ({self.name})")


@dataclass(frozen=True)
class Fleet:
    """A fleet as its file describes it.

    On photos, `given` has the file's options for the donors, and `resolution` is the image size.
    """

    space: Space
    resolution: int
    settings: Settings
    sites: list[SitePlan]
    given: dict[str, Any] | None = None
    stated: frozenset[str] = frozenset()  # the file's own keys


def read_fleet(path: Path, out: Path, default_supernet: str) -> Fleet:
    """Read the file of a fleet whose sites' folders are in `out`."""
    fields = read_toml(path)

    def beside(text: str) -> str:
        """Return the path relative to the fleet's file if it exists, or else the text itself."""
        path_beside = path.parent / Path(text).expanduser()
        return str(path_beside) if path_beside.exists() else text

    with about(path):
        version = fields.get("version", VERSION)
        if version != VERSION:
            raise InputError(
                f"it has version {version!r}, and this lutnas reads {VERSION}. Upgrade lutnas."
            )
        file = validated(fields, _File, beside=Settings.__struct_fields__)
        sites = [_site(number, table, path.parent) for number, table in enumerate(file.sites)]
        wants_photos = file.init or file.teacher or any(site.unlabelled for site in sites)
        has_begun = any(_holds_a_chain(out / site.folder_name) for site in sites)
        is_chain = not wants_photos and (has_begun or fields.keys() & _OF_CHAINS)
        name = file.space or ("fbnetv2-cifar" if is_chain else SPACE)
        if name.lower().endswith(".toml"):
            name = beside(name)
        space = load_space(name)
        resolution = fields.get("resolution", 224 if space.name == "fbnetv2" else 32)
        check_range("resolution", resolution, RESOLUTIONS[0], RESOLUTIONS[-1])
        given = None
        defaults = dict[str, Any](supernet=default_supernet)
        if isinstance(space, DonorSpace):
            if idle := fields.keys() & _OF_CHAINS:
                raise InputError(f"a fleet on photos has no `{min(idle)}`. Leave it out.")
            sources = {key: beside(fields[key]) for key in ("init", "teacher") if key in fields}
            defaults = ON_PHOTOS
            given = dict[str, Any](space=name, **sources)
            if "resolution" in fields:
                given["resolution"] = resolution
        elif space.trained_by != "customize":
            raise InputError(
                f"{space.name} has no choice of operators. Use fbnetv2, fbnetv2-cifar or donors."
            )
        elif wants_photos:
            raise InputError(
                f"{space.name} starts from random weights, and takes no `init`, `teacher` or "
                "`unlabelled`. Leave out `space` to start from donors."
            )
        settings = validated(defaults | fields, Settings, _File.__struct_fields__)
        settings.extractor = beside(settings.extractor)
        folders = [site.folder_name.casefold() for site in sites]
        for site in sites:
            if folders.index(site.folder_name.casefold()) != site.number:
                raise InputError(f"two sites are called {site.name}. Give each its own `name`.")
    return Fleet(space, resolution, settings, sites, given, frozenset(fields))


def _holds_a_chain(folder: Path) -> bool:
    return bool(saved(folder)) and not (folder / START_FILE).exists()


def _site(number: int, fields: dict[str, Any], folder: Path) -> SitePlan:
    with about(f"site {number + 1} ({fields.get('name') or fields.get('device', 'no device')})"):
        site = validated(fields, _SiteTable, beside=DEFAULTS)
        return SitePlan(
            number,
            site.name or site.device.removesuffix(".jsonl"),
            str(folder / site.device) if site.device.endswith(".jsonl") else site.device,
            milliseconds(site.latency),
            folder / Path(site.data).expanduser(),
            folder / Path(site.test).expanduser() if site.test else None,
            folder / Path(site.unlabelled).expanduser() if site.unlabelled else None,
            {key: fields[key] for key in DEFAULTS if key in fields},
            {key: fields[key] for key in ("fit", "group_pattern", "group_column") if key in fields},
        )
