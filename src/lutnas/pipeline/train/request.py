"""The options of `train`, checked before any image is read."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from lutnas._util.units import check_choice, check_range, milliseconds
from lutnas.errors import InputError
from lutnas.images.catalogue import FITS, Catalogue
from lutnas.images.decode import image_size
from lutnas.images.named_groups import group_pattern
from lutnas.images.split import Data
from lutnas.nas.recipes import RECIPES
from lutnas.nas.runs.run import Run
from lutnas.nas.training.settings import METHODS, Settings
from lutnas.options import Options, StrPath, listed, refuse_options
from lutnas.spaces.space import RESOLUTIONS

PRESET_SPACES = {"laptop": "mbv3-compact", "paper": "mbv3-large"}
NARROW_COUNT = 200
CONDITIONS = ("runtime", "precision", "threads")  # of the devices that have budgets
_BESIDE_SETTINGS = (
    "recipe",
    "preset",
    "space",
    "resolution",
    "arch",
    "narrow",
    "narrow_count",
    "device",
    "latency",
    "layout",
    "label_column",
    "group_pattern",
    "group_column",
    "fit",
    "original",
    *CONDITIONS,
)


@dataclass(frozen=True)
class Request:
    """The options that were given. A run keeps them, and resumes whatever the defaults become."""

    given: dict[str, Any]

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Request":
        """Check the options and return the request. An option that is None was not given."""
        given = {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in options.items()
            if value is not None
        }
        if narrow := given.pop("narrow", None):
            given["narrow"] = listed(narrow)
        if devices := [*map(os.fspath, listed(given.pop("device", None)))]:
            given["device"] = devices
        if latencies := [*map(milliseconds, listed(given.pop("latency", None)))]:
            given["latency"] = latencies
        if len(devices) != len(latencies):
            raise InputError("Give each --device its --latency.")
        request = cls(given)
        settings = request.settings
        check_choice("recipe", given.get("recipe", "matchnas"), list(RECIPES))
        check_choice("preset", given.get("preset", "laptop"), list(PRESET_SPACES))
        check_choice("layout", given.get("layout", "sheet"), ["classes", "sheet"])
        check_choice("fit", given.get("fit", "crop"), list(FITS))
        group_pattern(given.get("group_pattern", ""))
        if not (narrow or devices):
            refuse_options(given, ["narrow_count"], "Only --narrow makes a family of subnets.")
            refuse_options(given, CONDITIONS, "With no --device, nothing is timed.")
        check_range("narrow count", given.get("narrow_count", NARROW_COUNT), 1, 10_000)
        check_range("resolution", given.get("resolution", 32), RESOLUTIONS[0], RESOLUTIONS[-1])
        if settings.method == "fixmatch" and (narrow or devices):
            raise InputError(
                "fixmatch trains the one network of --arch. Leave out --narrow and --device."
            )
        if "arch" in given and settings.method != "fixmatch":
            raise InputError(
                "--arch is the network of --method fixmatch. Add that, or leave it out."
            )
        if settings.teacher and not settings.warmup_steps:
            raise InputError("A teacher teaches in the warm-up. Leave out --warmup-steps 0.")
        return request

    @property
    def known_classes(self) -> list[str]:
        """The classes of the model that is to be imitated, if there is one."""
        from lutnas.nas.pretrained.own_model import OwnModel

        original = self.given.get("original")
        return (original and OwnModel.read(original).notes.labels) or []

    @property
    def budgets(self) -> list[tuple[str, float]]:
        """Each device that was given, with its latency."""
        return list(zip(self.given.get("device", []), self.given.get("latency", []), strict=True))

    def table_options(self, store: StrPath | None) -> Options:
        """Return the options that choose each device's table."""
        runtime, precision, threads = map(self.given.get, CONDITIONS)
        return Options(store=store, runtime=runtime, precision=precision, threads=threads)

    @property
    def settings(self) -> Settings:
        """The settings from the options alone, before the preset fills in the rest."""
        return Settings(**self.overrides)

    @property
    def overrides(self) -> dict[str, Any]:
        own = {key: value for key, value in self.given.items() if key not in _BESIDE_SETTINGS}
        return own | {"teacher": None} if own.get("teacher") == "none" else own

    def refuse_unused(self, run: Run) -> None:
        """Refuse the options that have no part in this kind of run."""
        settings = run.settings
        given = self.given
        if not settings.warmup_steps:
            refuse_options(given, ["warmup_learning_rate"], "This run has no warm-up.")
        if not METHODS[settings.method].labeller:
            refuse_options(given, ["threshold"], f"{settings.method} makes no pseudo-labels.")
        recipe = RECIPES[run.recipe]
        refuse_options(given, recipe.unused, recipe.why_unused)

    def refuse_unless_same(
        self, run: Run, data: Data | None = None, classes: list[str] | None = None
    ) -> None:
        before = asdict(run.settings) | {"recipe": run.recipe} | run.request
        now = self.given
        differences = [key for key in {**run.request, **now} if before.get(key) != now.get(key)]
        if data and (data.fingerprint, classes) != (run.data_fingerprint, run.classes):
            differences.append("images or labels")
        if differences:
            raise InputError(
                f"{run.folder} holds a run that differs in {', '.join(differences)}. Choose "
                f"another --out; to start from that run's weights, add --init {run.folder}."
            )


def typical_side(catalogue: Catalogue) -> float:
    """Return the median shorter side of a sample of the images, or 0 if none is readable."""
    sample = catalogue.items[:: max(1, len(catalogue.items) // 20)]
    return median([min(size) for size in map(image_size, sample) if size] or [0])
