"""The networks that a run has trained, as the source of a search's candidates."""

import numpy as np

from lutnas.errors import InputError
from lutnas.images.collection import Images, Indices
from lutnas.images.reader import ImageReader
from lutnas.nas.confidence import FEWEST_HELD
from lutnas.nas.runs.trained import Trained
from lutnas.nas.search import scores
from lutnas.nas.search.scores import Score
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import extract, extracted_logits
from lutnas.pipeline.search.request import SearchRequest
from lutnas.pipeline.search.sources import Source
from lutnas.progress import OnProgress, ignore
from lutnas.runtimes.model import Card, Model
from lutnas.spaces import Architecture, Domain, Limit
from lutnas.winner.evidence import Evidence, remember_run
from lutnas.winner.familiarity import with_confidence
from lutnas.winner.network import Network, card_for


def require_validation(trained: Trained) -> None:
    if len(trained.validation) < 2:
        raise InputError(
            f"{trained.run.folder} has no validation images. Use another --score, or train with "
            "--validation."
        )


def subnet_judge(name: str, trained: Trained) -> scores.Judge:
    """Return the judge for the score "agreement" or "accuracy"."""
    if name == "agreement":
        return scores.agreement_judge(trained.supernet, trained.run.domain, trained.calibration)
    require_validation(trained)
    return scores.accuracy_judge(trained.supernet, trained.validation)


class RunSource(Source):
    """The subnets of a trained supernet."""

    default_score = "agreement"

    def __init__(self, trained: Trained, request: SearchRequest, on_progress: OnProgress) -> None:
        super().__init__(request, on_progress)
        run = trained.run
        self.trained = trained
        self.trained_domain = run.trained_domain
        self.tells_strangers = len(trained.validation + trained.cached.held_out) >= FEWEST_HELD
        if request.strangers and not self.tells_strangers:
            raise InputError(
                f"{run.folder} holds out too few images to tell strangers by. Train on more, or "
                "leave out --strangers."
            )
        if run.family:
            if request.method.strategy != "exact":
                raise InputError(
                    "Every subnet of a narrowed run is considered. Leave out --strategy."
                )
            self.family = run.family
            self.refusal = (
                f"{run.folder} trained only {len(run.family)} subnets, and none meets the budget. "
                "Raise it, or train again with it as --narrow."
            )
        # The test images are read now, so that a fault in them stops the search before it begins.
        self._evidence_by_side: dict[int, Evidence] = {}
        self._evidence(request.query.resolution or run.image_side, on_progress)

    def score(self, domain: Domain) -> Score:
        if self.score_name in scores.UNTRAINED_SCORES:
            return super().score(domain)
        return self._trained_score(domain)

    def propose(self, domain: Domain, score: Score, limits: list[Limit]) -> list[Architecture]:
        if self.family:
            return [arch for arch in self.family if domain.fits(arch, limits)]
        return super().propose(domain, score, limits)

    def card(self, arch: Architecture) -> Card:
        run = self.trained.run
        return card_for(arch, run.classes, run.digest, run.fit)

    def weights(self, arch: Architecture, domain: Domain) -> tuple[Network, Evidence]:
        run = self.trained.run
        model = self._model(arch)
        remember_run(run)
        credits = self._credits(arch)
        network = Network.trained(arch, model, run.classes, run.reading, run.digest, credits)
        evidence = self._evidence(arch.resolution, ignore)
        cached = self.trained.cached
        held = cached.validation + cached.held_out
        network = with_confidence(
            network, cached.training, held, evidence.strangers, self.on_progress
        )
        return network, evidence

    def guesses(self, arch: Architecture, images: Images) -> Indices:
        """Return the class that the network gives each image."""
        logits = extracted_logits(self._supernet_for(arch), arch, self.trained.calibration, images)
        return np.asarray(logits.argmax(1))

    def accuracy(self, arch: Architecture, images: Images) -> float:
        return 100 * float(np.mean(self.guesses(arch, images) == images.labels))

    def test_images(self, side: int) -> Images:
        return self._evidence(side, ignore).test.images

    def advice_for_more(self, domain: Domain, budget: str) -> str | None:
        return (
            f"train again with a larger --space or --resolution, or on photos with {budget} and "
            "no --space or --preset"
        )

    def _trained_score(self, domain: Domain) -> Score:
        judge = subnet_judge(self.score_name, self.trained)
        return scores.fitted_score(judge, domain, self.on_progress)

    def _model(self, arch: Architecture) -> Model:
        return extract(self._supernet_for(arch), arch, self.trained.calibration)

    def _supernet_for(self, arch: Architecture) -> Supernet:
        return self.trained.supernet

    def _credits(self, arch: Architecture) -> dict[str, str]:
        return self.trained.run.credits(arch)

    def _evidence(self, side: int, on_progress: OnProgress) -> Evidence:
        """Return the run's images, with the request's test images decoded once at this size."""
        if side not in self._evidence_by_side:
            run = self.trained.run
            evidence = Evidence.of_run(self.trained)
            reader = ImageReader(side, on_progress, run.reading)
            if strangers := self.request.strangers:
                evidence = evidence.with_strangers(strangers, reader)
            if data := self.request.data:
                evidence = evidence.with_data(data, reader, run.classes, is_reduced=False)
            self._evidence_by_side[side] = evidence
        return self._evidence_by_side[side]
