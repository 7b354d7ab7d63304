"""The spaces and precisions that a build searches. Each pair is a track, with its own tables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from lutnas.backends import backend_of
from lutnas.budgets.target import Target
from lutnas.budgets.verify import size_verifier
from lutnas.errors import InputError
from lutnas.lut_data.store import Store
from lutnas.nas.pretrained import stock
from lutnas.nas.runs.donor_plan import Fits
from lutnas.pipeline.search.request import Goal
from lutnas.profiler.bench import ModelError, Request, Setup, Subject, open_bench
from lutnas.progress import OnProgress, Progress
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Domain, Limit, load_space
from lutnas.spaces.donors import DonorSpace, has_transformer
from lutnas.tables.attach import new_setup
from lutnas.tables.query import TableQuery

_WORTH_INT8 = 1.25  # times as fast, which buys about one step in resolution
_TYPICAL_RESOLUTION = 128
_BEST_RESOLUTION = 192  # a higher one gains nothing
_LEAST_TRANSFORMER_RESOLUTION = 84  # below it, a convolutional network does more in the time


@dataclass(frozen=True)
class Track:
    """One space, with each device at one precision."""

    domain: Domain
    goals: tuple[Goal, ...]
    targets: list[Target]
    fits: list[Fits]  # with the devices' margins, and without

    @property
    def is_transformer(self) -> bool:
        return has_transformer(self.domain.space)

    @property
    def has_int8(self) -> bool:
        return any(map(_is_int8, self.goals))


class Tracks:
    """Finds the tracks that are worth their tables, and profiles the devices for them."""

    def __init__(self, goals: Sequence[Goal], verify: bool, on_progress: OnProgress) -> None:
        self._goals = goals
        self._verify = verify
        self._on_progress = on_progress

    def of_donors(self, domain: Domain, carries_on: bool) -> list[Track]:
        """Return the track in the given or usual precision, and one in int8 if that may pay.

        A build that carries on makes no table in int8 where the last one saw no need for it.
        """
        goals = [Goal(_settled(query.within(domain)), budgets) for query, budgets in self._goals]
        in_float = [self._in_float(goal) for goal in goals]
        is_settled = carries_on and all(map(self._has_only_a_float_table, goals, in_float))
        tracks = []
        refusal = None
        try:
            tracks.append(self._track(domain, in_float))
        except InputError as error:  # int8 may still meet the budget
            refusal = error
        assert isinstance(domain.space, DonorSpace)
        best = _whole(domain.space, -1, _BEST_RESOLUTION)
        is_float_enough = bool(tracks) and (is_settled or tracks[0].fits[0](best))
        if not is_float_enough:
            typical = _whole(domain.space, 0, _TYPICAL_RESOLUTION)
            faster = [self._in_faster_precision(goal, typical) for goal in goals]
            if any(map(_is_int8, faster)) and faster != in_float:
                with suppress(InputError):
                    tracks.append(self._track(domain, faster))
        if refusal and not tracks:
            raise refusal
        least = _whole(domain.space, 0, resolution=0)
        return [track for track in tracks if track.fits[-1](least)] or tracks

    def of_transformer(self, classes: int, rival: Track | None = None) -> Track | None:
        """Return the transformer's track, if every device can run it within its budgets.

        The `rival` track tells how much of each latency budget the margin leaves.
        """
        space = load_space(stock.TRANSFORMER_SPACE)
        assert isinstance(space, DonorSpace)
        domain = Domain(space, space.resolutions[-1], classes)
        if self._goals[0].query.resolution not in (None, *space.resolutions):
            return None
        least = _whole(space, 0, _LEAST_TRANSFORMER_RESOLUTION)
        goals = []
        for query, budgets in self._goals:
            goal = Goal(_settled(query.within(domain)), budgets)
            in_int8 = self._in("int8", goal)
            goals.append(in_int8 if _can_run(in_int8.query) else self._in_float(goal))
        tightened = [*map(_less_margin, goals, rival.targets)] if rival else []
        with suppress(InputError):
            if all(self._may_fit(goal, least, domain) for goal in tightened or goals):
                track = self._track(domain, goals)
                return track if not rival or track.fits[0](least) else None
        return None

    def _track(self, domain: Domain, goals: Sequence[Goal]) -> Track:
        """Return the track with its tables ready, or raise InputError if nothing can fit."""
        limits: list[Limit] = []
        targets = []
        for query, budgets in goals:
            limits += budgets.count_limits(domain, tells_strangers=True)
            if query.name:
                targets.append(Target.prepare(query, budgets, self._verify, self._on_progress))
            if budgets.size_mb:
                format = targets[-1].format if query.name else ModelFormat.given(query.conditions)
                size = size_verifier(
                    budgets, format, frozenset(), domain, _no_card, tells_strangers=True
                )
                limits += size.limits()
        fits: list[Fits] = []
        for with_margin in (True, False):
            timed = [limit for target in targets for limit in target.limits(with_margin)]
            fits.append(partial(domain.fits, limits=[*limits, *timed]))
        # A store lists its tables once, so the search gets one that will see the new ones.
        store = Store(goals[0].query.store.folder)
        fresh = tuple(Goal(replace(query, store=store), budgets) for query, budgets in goals)
        return Track(domain, fresh, targets, fits)

    def _in(self, precision: str, goal: Goal) -> Goal:
        """Return the goal in this precision, unless it has one or no table could be had in it."""
        conditions = {"precision": precision} | goal.query.conditions
        query = replace(goal.query, conditions=conditions)
        return Goal(query, goal.budgets) if _can_run(query) else goal

    def _in_float(self, goal: Goal) -> Goal:
        """Return the goal in its back end's usual precision, which on a GPU may be fp16."""
        setup = _setup(goal.query)
        return self._in(setup.conditions.precision if setup else "fp32", goal)

    def _has_only_a_float_table(self, goal: Goal, in_float: Goal) -> bool:
        if not (goal.query.name and in_float.query.candidates()):
            return False
        return not self._in("int8", goal).query.candidates()

    def _in_faster_precision(self, goal: Goal, arch: Architecture) -> Goal:
        in_float = self._in_float(goal)
        in_int8 = self._in("int8", goal)
        if in_int8 == in_float or not _is_int8(in_int8):
            return in_float
        if goal.budgets.size_mb or goal.budgets.memory_mb:
            return in_int8
        setups = [*filter(None, map(_setup, [in_float.query, in_int8.query]))]
        if len(setups) < 2:  # the device is away, and has a table in int8
            return in_int8 if goal.query.name else in_float
        float_ms, int8_ms = (self._timed_ms(setup, arch) for setup in setups)
        return in_int8 if float_ms > _WORTH_INT8 * int8_ms else in_float

    def _may_fit(self, goal: Goal, arch: Architecture, domain: Domain) -> bool:
        """Return whether one network fits, by a timing that is far quicker than a table."""
        query, budgets = goal
        if not domain.fits(arch, budgets.count_limits(domain, tells_strangers=True)):
            return False
        if not query.name:
            ModelFormat.given(query.conditions).require_transformers()
            return True
        if query.candidates():
            return True
        setup = _setup(query)
        backend = backend_of(setup.conditions) if setup else None
        if not (setup and backend and backend.takes_transformers):
            return False
        try:
            return budgets.allows("latency", self._timed_ms(setup, arch))
        except ModelError:  # as when the device's build of the runtime lacks an operator
            self._on_progress(Progress(f"{query.name} cannot run a transformer."))
            return False

    def _timed_ms(self, setup: Setup, arch: Architecture) -> float:
        self._on_progress(Progress(f"Timing {arch.donor} in {setup.conditions.precision}", 0))
        subject = Subject.network(arch, classes=2)
        with open_bench(setup, self._on_progress) as bench:
            bench.load(subject)
            [calls] = bench.time([Request(subject.key, warmup=5, calls=20)])
        return min(calls.ms)


def _less_margin(goal: Goal, target: Target) -> Goal:
    allowance_ms = next((limit.most for limit in target.limits()), None)
    return Goal(goal.query, replace(goal.budgets, latency_ms=allowance_ms))


def _settled(query: TableQuery) -> TableQuery:
    """Return the query with the settings of the device's obvious table, if it has any.

    The precision stays open, unless the device's name is really that of a table.
    """
    entries = replace(query, spaces=(), resolution=None).candidates() if query.name else []
    if not entries:
        return query
    header = replace(query, say=lambda remark: None).obvious(entries).header
    settings = header.conditions.settings
    if query.names_a_device and not header.imported:
        del settings["precision"]
    return replace(query, conditions=settings | query.conditions)


def _setup(query: TableQuery) -> Setup | None:
    """Return the setup of an attached device, or None if it is away or cannot run so."""
    with suppress(InputError):
        return new_setup(query) if query.name else None
    return None


def _can_run(query: TableQuery) -> bool:
    if query.name:
        return bool(query.candidates() or _setup(query))
    with suppress(InputError):
        return bool(ModelFormat.given(query.conditions))
    return False


def _is_int8(goal: Goal) -> bool:
    return goal.query.conditions.get("precision") == "int8"


def _whole(space: DonorSpace, donor: int, resolution: int) -> Architecture:
    return space.chain(space.donors[donor].name, space.closest_to(resolution)).whole


def _no_card(arch: Architecture) -> None:
    return None
