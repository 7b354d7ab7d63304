"""Reading the user's options as a query, and what a table of blocks adds to one: its space."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from lutnas import devices
from lutnas._util.shell import command
from lutnas._util.units import check_range
from lutnas.backends import require_transformers
from lutnas.conditions import COUNTS, DEFAULTS, MOST_COUNT, Conditions
from lutnas.errors import InputError
from lutnas.lut_data.records import (
    DEFAULT_CLASSES,
    DEFAULT_RESOLUTION,
    DEFAULT_SPACE,
    BlockHeader,
    OperatorHeader,
    now,
)
from lutnas.lut_data.store import Entry, Store
from lutnas.lut_data.table import BlockTable, nearest_resolution
from lutnas.nas.runs.run import Run
from lutnas.options import TOOL_OPTIONS, Options, StrPath
from lutnas.predictors.table import TablePredictor
from lutnas.profiler.engine import Tools
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.runtimes import get_runtime
from lutnas.spaces import ArchPrefix, Domain, Space, builtin_names, load_space
from lutnas.spaces.donors import DonorSpace, has_transformer
from lutnas.spaces.space import RESOLUTIONS
from lutnas.tables.lookup import OperatorQuery, Query

_RANGES = {
    "resolution": (RESOLUTIONS[0], RESOLUTIONS[-1]),
    "classes": (1, 100_000),
    **dict.fromkeys(COUNTS, (1, MOST_COUNT)),
}


@dataclass(frozen=True, kw_only=True)
class TableQuery(Query[BlockHeader]):
    """A device's name and all the user's options, which choose or describe a table of blocks."""

    spaces: tuple[Space, ...]  # several where tables hold different spaces under one name
    resolution: int | None  # of the networks; a table of donors holds several
    classes: int | None
    run_folder: str | None = None  # of the supernet that gave the space, resolution and classes
    follows: bool = False  # a new table takes the conditions of the device's other tables

    @classmethod
    def of(cls, name: StrPath, options: Options, on_progress: OnProgress = ignore) -> "TableQuery":
        """Check the options, and return the query that they make."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"Unknown option {min(unknown)!r}. Use {list(Options.__annotations__)}."
            )
        given: dict[str, Any] = {k: value for k, value in options.items() if value is not None}
        for key in given.keys() & _RANGES.keys():
            check_range(key, given[key], *_RANGES[key])
        text_conditions = DEFAULTS.keys() - set(COUNTS)
        for key in given.keys() & text_conditions:
            given[key] = str(given[key])
        if "runtime" in given:
            given["runtime"] = get_runtime(given["runtime"]).name
        if "cores" in given:
            given["cores"] = devices.normalise_cores(given["cores"])
        given_tools = tuple(key for key in TOOL_OPTIONS if key in given)
        for key in ("runtime_lib", "agent"):
            value = os.environ.get(f"LUTNAS_{key.upper()}")
            if key not in given and value:
                given[key] = value
        store = Store.at(given.get("store"))
        query = cls(
            name=os.fspath(name),
            unit=os.fspath(name),
            store=store,
            spaces=spaces_called(given["space"], store) if "space" in given else (),
            resolution=given.get("resolution"),
            classes=given.get("classes"),
            conditions={key: given[key] for key in DEFAULTS if key in given},
            tools=Tools(**{key: os.fspath(given[key]) for key in TOOL_OPTIONS if key in given}),
            given_tools=given_tools,
            say=cache(lambda remark: on_progress(Progress(remark))),  # says each remark once
        )
        if "supernet" in given:
            return query._for_run(given["supernet"])
        if query.spaces and query.resolution:
            _check_offered(query.spaces[0], query.resolution)
        return query

    def _for_run(self, folder: StrPath) -> "TableQuery":
        """Ask for the run's domain, and refuse the options that contradict it."""
        domain = Run.read(Path(folder)).domain
        if self.names_a_transformer:  # which needs only the run's images
            space = self.spaces[0]
            domain = Domain(space, space.table_resolution(domain.resolution), domain.classes)
        if self.resolution:
            _check_offered(domain.space, self.resolution)
        pairs = {
            "space": (self.spaces[0].name if self.spaces else None, domain.space.name),
            "resolution": (
                self.resolution and domain.space.table_resolution(self.resolution),
                domain.resolution,
            ),
            "classes": (self.classes, domain.classes),
        }
        for option, (given, trained) in pairs.items():
            if given not in (None, trained):
                raise InputError(
                    f"--{option} is {given}, but {folder} has {trained}. Leave it out."
                )
        return replace(self.within(domain), run_folder=os.fspath(folder), follows=True)

    @property
    def names_a_transformer(self) -> bool:
        return any(map(has_transformer, self.spaces))

    def candidates(self) -> list[Entry[BlockHeader]]:
        """A transformer's table is chosen only by its space, since a build makes one unasked."""
        entries = super().candidates()
        return [e for e in entries if self.spaces or not has_transformer(e.header.space)]

    def within(self, domain: Domain) -> "TableQuery":
        """Ask for the table that holds this domain, which for donors may hold more."""
        space = domain.space
        resolution: int | None = domain.resolution
        if isinstance(space, DonorSpace):
            is_fixed = len(space.resolutions) == 1
            resolution = space.resolutions[0] if is_fixed else self.resolution
            space = _with_every_resolution(space)
        return replace(self, spaces=(space,), resolution=resolution, classes=domain.classes)

    def in_default_space(self) -> "TableQuery | None":
        """Name the default space. None if the options name a space, or a resolution it lacks."""
        space = load_space(DEFAULT_SPACE)
        if self.spaces or not _offers(space, self.resolution):
            return None
        return replace(self, spaces=(space,))

    def domain_of(self, predictor: TablePredictor) -> Domain:
        """Return the table's networks, at only the resolution that was asked for, if any."""
        if self.resolution is None:
            return predictor.domain
        space = predictor.space.only_at(self.resolution)
        return Domain(space, self.resolution, predictor.classes)

    def narrowed_to(self, family: ArchPrefix) -> "TableQuery":
        """Return the query for architectures that name their own space and resolution."""
        if self.spaces and self.spaces[0].name != family.space:
            raise InputError(f"--space is {self.spaces[0].name}, not {family.space}. Leave it out.")
        if self.resolution not in (None, family.resolution):
            raise InputError(
                f"--resolution is {self.resolution}, not {family.resolution}. Leave it out."
            )
        check_range("resolution", family.resolution, *_RANGES["resolution"])
        spaces = self.spaces or spaces_called(family.space, self.store, self.named)
        return replace(self, spaces=spaces, resolution=family.resolution)

    @property
    def kind(self) -> type[BlockHeader]:
        return BlockHeader

    def fitting_operator_tables(self) -> list[Entry[OperatorHeader]]:
        """Return the tables of operators that fit. None fits a space or a resolution."""
        return [] if self.spaces or self.resolution else OperatorQuery.of(self).fitting()

    def nearest(self) -> Entry[BlockHeader] | None:
        """Return a table that fits in all but its resolution, from which to estimate the rest."""
        wanted = self.resolution
        if not wanted:
            return None
        others = replace(self, resolution=None).candidates()
        others = [entry for entry in others if _offers(entry.header.space, wanted)]
        if len({(entry.header.conditions, entry.header.space) for entry in others}) > 1:
            like = self.obvious(others).header
            others = [
                e
                for e in others
                if (e.header.conditions, e.header.space) == (like.conditions, like.space)
            ]
        by_resolution = {entry.header.resolution: entry for entry in reversed(others)}
        return by_resolution[nearest_resolution(by_resolution, wanted)] if others else None

    def stored_or_nearest(self) -> Entry[BlockHeader]:
        return self.stored() or self.nearest() or self.required()

    def predictor(self) -> TablePredictor:
        table = self.store.read(self.stored_or_nearest().path)
        assert isinstance(table, BlockTable)
        return TablePredictor(table, self.classes, resolution=self.resolution)

    def new_domain(self) -> Domain:
        """Return the domain of a new table, with defaults for what the options leave out."""
        if len(self.spaces) > 1:
            raise InputError(
                f"The stored tables hold several spaces called {self.spaces[0].name}. "
                "Give the TOML file of the one you mean as --space."
            )
        space = self.spaces[0] if self.spaces else load_space(DEFAULT_SPACE)
        if self.resolution and not self.spaces:
            _check_offered(space, self.resolution, ", or another space, such as --space mbv3-large")
        resolution = space.table_resolution(self.resolution or DEFAULT_RESOLUTION)
        return Domain(space, resolution, self.classes or DEFAULT_CLASSES)

    def new_header(self, name: str, conditions: Conditions) -> BlockHeader:
        domain = self.new_domain()
        if self.names_a_transformer:
            require_transformers(conditions)
        return BlockHeader(
            name, conditions, domain.space, domain.resolution, domain.classes, created=now()
        )

    def like(self, header: BlockHeader) -> "TableQuery":
        """Return the query with a stored table's settings in place of the defaults."""
        domain = Domain(header.space, header.resolution, self.classes or header.classes)
        return replace(
            self.within(domain),
            spaces=(header.space,),
            conditions=header.conditions.settings | self.conditions,
        )

    def for_new_table(self) -> "TableQuery":
        """Return the query, with the settings of the tables that it `follows` if those agree."""
        self.new_domain()  # A mistake in the options is refused before any device is looked for.
        if not self.follows:
            return self
        others = replace(self, spaces=(), resolution=None).candidates()
        settings = [self.like(e.header).conditions for e in others if not e.header.imported]
        agreed = settings and all(each == settings[0] for each in settings)
        return replace(self, conditions=settings[0]) if agreed else self

    def fits(self, header: BlockHeader) -> bool:
        space = header.space
        return (
            (not self.spaces or space in self.spaces)
            and _offers(space, self.resolution)
            and space.table_resolution(self.resolution or header.resolution) == header.resolution
            and super().fits(header)
        )

    def _absence(self) -> str:
        return f"No table of {self.name} fits."

    def _profile_command(self) -> str:
        space = self.spaces[0].name if self.spaces else None
        options = {"device": self.name, "space": space, "resolution": self.resolution}
        if self.run_folder:
            options = {"device": self.name, "supernet": self.run_folder}
        return command("profile", options | self.conditions)


def spaces_called(
    name_or_path: StrPath, store: Store, also: Sequence[Entry[BlockHeader]] = ()
) -> tuple[Space, ...]:
    """Return the stored spaces of this name, or else the built-in one or the one in this file.

    A table carries its space, so a user's own space goes by its name once it is profiled.
    """
    stored = dict.fromkeys(entry.header.space for entry in [*also, *store.entries(BlockHeader)])
    named = tuple(space for space in stored if space.name == name_or_path)
    if named and name_or_path not in builtin_names():
        return named
    return (load_space(name_or_path, also_known=[space.name for space in stored]),)


def _offers(space: Space, resolution: int | None) -> bool:
    """Return whether the space has this resolution. Only a space of donors may lack one."""
    return not isinstance(space, DonorSpace) or resolution in (None, *space.resolutions)


def _check_offered(space: Space, resolution: int, other_way: str = "") -> None:
    if isinstance(space, DonorSpace) and resolution not in space.resolutions:
        offered = ", ".join(map(str, space.resolutions))
        raise InputError(
            f"{space.name} has no networks at {resolution} px. "
            f"Give one of {offered} as --resolution{other_way}."
        )


def _with_every_resolution(space: DonorSpace) -> Space:
    """Return the built-in space that a run took one resolution of, or else the run's own."""
    if space.name not in builtin_names():
        return space
    whole = load_space(space.name)
    resolution = space.resolutions[0]
    is_part = _offers(whole, resolution) and whole.only_at(resolution) == space
    return whole if is_part else space
