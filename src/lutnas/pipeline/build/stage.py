"""A build: profile, train one run, search each track, and deliver the best winner."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lutnas._util.deadline import Deadline
from lutnas._util.outputs import check_outputs
from lutnas._util.units import check_choice, latency, percentage
from lutnas.errors import InputError
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.nas.own_options import open_model
from lutnas.nas.pretrained.modules import with_module_files
from lutnas.nas.pretrained.own_model import OwnModel
from lutnas.nas.pretrained.stock import SPACE, public_name
from lutnas.nas.recipes import RECIPES
from lutnas.nas.runs.donor_plan import Fits
from lutnas.nas.runs.run import DESCRIPTION, DonorRun, Run
from lutnas.pipeline.build.cheaper import cheaper_equal
from lutnas.pipeline.build.growth import LastBuild, before_and_after, last_build, record_job
from lutnas.pipeline.build.original import checked, compared, kept_original
from lutnas.pipeline.build.ranking import Entrant, ranked
from lutnas.pipeline.build.request import REPORT_FILE, BuildRequest
from lutnas.pipeline.build.rivals import first_targets, rivals_of
from lutnas.pipeline.build.tracks import Track, Tracks
from lutnas.pipeline.search.delivery import Delivery
from lutnas.pipeline.search.from_transformer import TransformerSource
from lutnas.pipeline.search.request import Method, SearchRequest
from lutnas.pipeline.search.stage import Search
from lutnas.pipeline.train.choices import Choices
from lutnas.pipeline.train.recipe_choice import LINEAR_HEAD
from lutnas.pipeline.train.request import Request
from lutnas.pipeline.train.stage import Aim, ImageSets, train_run
from lutnas.progress import OnProgress, Progress, ignore
from lutnas.report.contents import draw_report, outline_report
from lutnas.results import Attempt, BuildResult, SearchResult, TrainResult
from lutnas.spaces import Domain
from lutnas.winner.folder import check_folder

# The seconds that are kept back from training, as measured on two cores.
_TO_DELIVER_S = 50
_TO_TUNE_S = 90
_TUNING_SHARE = 1 / 8  # of the whole time, at most
_FOR_INT8_S = 25
_FOR_A_TRANSFORMER_S = 85
_TO_COMPARE_S = 35  # with each model of the user's
_FOR_A_REMOTE_TRIAL_S = 150  # it goes on until the device is hot
_MAY_FLATTER = (
    "If {} was trained on these photos, that accuracy is too high. Give others as --test."
)


class Build:
    """One job. Its tables and its run are stored, so the same request goes on where it stopped."""

    def __init__(
        self, request: BuildRequest, deadline: Deadline | None, on_progress: OnProgress
    ) -> None:
        self._request = request
        self._deadline = deadline
        self._on_progress = on_progress
        self._store = request.goals[0].query.store
        self._tracks = cache(self._find_tracks)
        self._carries_on = False
        self._reasons: list[str] = []

    def run(self) -> BuildResult:
        clock = Deadline(0)
        self._request = request = self._with_model_files()
        self._check(_training_request(request.training).known_classes)
        own_models = self._models_to_compare()
        training, last = self._train()
        run = Run.read(training.run)
        entrants = [self._entrant(track, run) for track in self._tracks_of(run)]
        entrants, reason = ranked(entrants, last)
        self._reasons += [*run.reasons, *filter(None, [reason])]
        entrant, delivery = self._first_to_finish(entrants)
        source = entrant.source
        record_job(request, run, last, entrant.track.is_transformer)

        result = delivery.result(is_kept=True)
        recipe = LINEAR_HEAD if entrant.track.is_transformer else run.recipe
        trials = _trials(run, entrants)
        tried = [*trials, *_winners_row(result, recipe, run)]
        trained = next((each for each in entrants if not each.track.is_transformer), entrant)
        cheaper = cheaper_equal(trained, delivery, result, request.goals[0].query.conditions)
        remarks = self._reasons
        if cheaper:
            remarks.append(
                f"{cheaper.arch} is as accurate within the interval, at "
                f"{percentage(cheaper.accuracy)}, in {latency(cheaper.latency_ms)}."
            )
        original = None
        if run.imitates:
            model = OwnModel.read(request.training["original"])
            original = compared(model, delivery, source, self._on_progress)
            if result.accuracy_on == "validation":
                remarks.append(_MAY_FLATTER.format(original.file))
        others = [compared(each, delivery, source, self._on_progress) for each in own_models]
        growth = None
        if last:
            growth = before_and_after(last, request.out, delivery, source, self._on_progress)
        own = [*filter(None, [original]), *others]
        rivals = rivals_of(delivery, result, entrants, trials, cheaper, own)
        delivery = replace(delivery, tried=tried, remarks=remarks, rivals=rivals)
        result = delivery.deliver(request.out, self._store, self._on_progress)
        return BuildResult(
            **vars(result),
            recipe=recipe,
            training=training,
            report=self._report(entrant),
            cheaper=cheaper,
            original=original,
            compared=others,
            growth=growth,
            seconds=clock.spent,
        )

    def _train(self) -> tuple[TrainResult, LastBuild | None]:
        """Train the request's run. Return it with the build that it carries on from, if any."""
        request = self._request
        folder = request.run_folder()
        last, remark = last_build(request, folder)
        self._carries_on = last is not None
        if remark:
            self._say(remark)
        aim = Aim(self._budgets, self._deadline)
        wanted = _training_request(request.training)
        if (folder / DESCRIPTION).exists():
            wanted = Request(Run.read(folder).request)
        elif last:
            run = last.run
            settled = {"init": str(run.folder), "fit": run.fit, "recipe": run.recipe}
            wanted = Request(wanted.given | settled | {"teacher": run.settings.teacher or "none"})
            left_out = Choices.read(run.folder).left_out
            steps = last.steps_for(request)
            aim = replace(aim, most_steps=steps, tried=run.tried, left_out=left_out)
        sets = ImageSets(request.photos, request.unlabelled, labels=request.labels)
        training = train_run(wanted, sets, folder, self._store.folder, self._on_progress, aim)
        return training, last

    def _models_to_compare(self) -> list[OwnModel]:
        request = self._request
        return [
            checked(open_model(path, request.model_options), request, self._on_progress)
            for path in request.compared
        ]

    def _with_model_files(self) -> BuildRequest:
        """Return the request with a file for each model that it names or holds."""
        request = self._request
        training = with_module_files(request.training)
        if request.original is not None:
            check_folder(request.out, trained=True)
            with self._deadline.paused() if self._deadline else nullcontext():  # it may download
                kept = str(kept_original(request, self._on_progress).resolve())
            training |= {"original": kept, "teacher": kept}
            request = replace(request, original=None, model_options={})
        return replace(request, training=training)

    def _check(self, known: Sequence[str]) -> None:
        """Refuse now whatever would otherwise stop the build after its training."""
        request = self._request
        check_folder(request.out, trained=True)
        check_outputs(request.out / REPORT_FILE)
        if request.strangers:
            ImageReader(8, ignore).unlabelled(request.strangers)
        if request.test:
            classes = known or read_catalogue(request.photos, "train", request.reading).classes
            if len(classes) > 1:  # or else training has a better complaint
                ImageReader(8, ignore, request.reading).for_testing(request.test, classes)

    def _find_tracks(self, domain: Domain) -> list[Track]:
        request = self._request
        tracks = Tracks(request.goals, request.verify, self._on_progress)
        if request.training.get("recipe") == LINEAR_HEAD:
            transformer = tracks.of_transformer(domain.classes)
            if not transformer:
                raise InputError("No transformer meets the budgets here. Leave out --recipe.")
            return [transformer]
        found = tracks.of_donors(domain, self._carries_on)
        if not request.training.keys() & {"recipe", "teacher", "init", "steps"}:
            found += filter(None, [tracks.of_transformer(domain.classes, rival=found[0])])
        return found

    def _budgets(self, domain: Domain) -> list[Fits]:
        """Profile the devices, keep time back for the searches, and return what to train for."""
        tracks = self._tracks(domain)
        if self._deadline:
            seconds = _seconds_to_search(tracks) + _tuning_seconds(self._deadline)
            own_models = len(self._request.compared) + ("original" in self._request.training)
            seconds += own_models * _TO_COMPARE_S
            self._deadline.reserve(seconds)
        return [fits for track in tracks if not track.is_transformer for fits in track.fits]

    def _tracks_of(self, run: Run) -> list[Track]:
        if isinstance(run, DonorRun):
            return self._tracks(run.domain)
        goals = [goal._replace(query=goal.query.within(run.domain)) for goal in self._request.goals]
        return [Track(run.domain, tuple(goals), targets=[], fits=[])]

    def _entrant(self, track: Track, run: Run) -> Entrant:
        request = self._request
        seconds = _tuning_seconds(self._deadline) if self._deadline else math.inf
        method = Method(verify=request.verify, tuning_seconds=seconds)
        wanted = SearchRequest(
            goals=track.goals,
            run=run.folder,
            data=request.test,
            strangers=request.strangers,
            method=method,
        )
        search = Search(wanted, self._on_progress)
        return Entrant(track, search, search.likely_winner())

    def _first_to_finish(self, entrants: list[Entrant]) -> tuple[Entrant, Delivery]:
        """Finish the searches in turn, until one has a winner that the next should not beat."""
        finished: list[tuple[Entrant, Delivery]] = []
        for entrant, following in zip_longest(entrants, entrants[1:]):
            try:
                delivery = entrant.search.finish()
            except InputError as error:  # too slow after all, or not accurate in int8
                if not (following or finished):
                    raise
                cause = str(error).partition(". ")[0]
                self._say(f"{entrant.arch} is passed over. {cause}.")
                continue
            if not following or not entrant.is_behind(following, delivery.winner.network.arch):
                return entrant, delivery
            finished.append((entrant, delivery))
            self._say(f"{entrant.arch} is slower than was predicted, so the next is tried.")
        return finished[0]

    def _report(self, entrant: Entrant) -> Path | None:
        targets = entrant.search.targets
        if not targets:
            return None
        paths = list(dict.fromkeys(target.predictor.table.path for target in targets))
        query = replace(entrant.track.goals[0].query, name="", conditions={}, only_on=None)
        outline = outline_report(query, paths, all_tables=False, arch=None, photos=False)
        page = self._request.out / REPORT_FILE
        return draw_report(outline, page, None, "png", self._on_progress).path

    def _say(self, reason: str) -> None:
        self._reasons.append(reason)
        self._on_progress(Progress(reason))


def _training_request(given: dict[str, Any]) -> Request:
    """Return what to train: donors, whatever the photos' size, unless a space is named."""
    recipe = given.get("recipe")
    if recipe:
        check_choice("recipe", recipe, [*RECIPES, LINEAR_HEAD])
    if recipe == LINEAR_HEAD:  # its run only keeps the photos, and any teacher's labels
        is_taught = given.get("teacher", "none") != "none"
        given = given | {"recipe": "distil" if is_taught else "fine-tune", "steps": 1}
    return Request.of({"space": SPACE} | given)


def _tuning_seconds(deadline: Deadline) -> float:
    return min(_TO_TUNE_S, _TUNING_SHARE * deadline.seconds)


def _seconds_to_search(tracks: list[Track]) -> float:
    seconds = float(_TO_DELIVER_S)
    if any(track.is_transformer for track in tracks):
        seconds += _FOR_A_TRANSFORMER_S
    elif any(track.has_int8 for track in tracks):
        seconds += _FOR_INT8_S
    for target in tracks[0].targets:
        is_remote = target.setup and target.setup.device.is_remote
        seconds += target.budgets.workload.duration_s or (_FOR_A_REMOTE_TRIAL_S if is_remote else 0)
    return seconds


def _trials(run: Run, entrants: list[Entrant]) -> list[Attempt]:
    """Return the run's trials and the transformer's, each with its latency on the first device."""
    trials = []
    for entrant in entrants:
        source = entrant.source
        if isinstance(source, TransformerSource) and source.heads.folds:
            folds = source.heads.folds
            for arch, logits in source.heads.cross_validated.items():
                trials.append(folds.attempt(folds.marks(logits), LINEAR_HEAD, str(arch)))
    targets = first_targets(entrants)
    timed = []
    for trial in [*run.tried, *trials]:
        target = targets.get(trial.arch.partition("/")[0])
        latency_ms = target.predictor.latency_of(trial.arch) if target else None
        timed.append(replace(trial, latency_ms=latency_ms))
    return timed


def _winners_row(result: SearchResult, recipe: str, run: Run) -> list[Attempt]:
    if result.accuracy is None:
        return []
    device = result.devices[0] if result.devices else None
    row = Attempt(
        recipe=recipe,
        arch=result.arch,
        teacher=run.settings.teacher and public_name(run.settings.teacher),
        accuracy=result.accuracy,
        low=result.accuracy_low or 0,
        high=result.accuracy_high or 100,
        images=result.accuracy_images or 0,
        on=result.accuracy_on or "",
        latency_ms=(device.held_ms or device.predicted_ms) if device else None,
    )
    return [row]
