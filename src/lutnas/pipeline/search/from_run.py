"""The networks that a run has trained, as the source of a search's candidates."""

import numpy as np

from lutnas.errors import InputError
from lutnas.images.collection import Images, Indices
from lutnas.images.reader import ImageReader
from lutnas.nas.pretrained.stock import STOCK
from lutnas.nas.runs.choose import Chooser
from lutnas.nas.runs.trained import Trained
from lutnas.nas.search import scores
from lutnas.nas.search.scores import Score
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import accuracy, extract, extracted_logits
from lutnas.pipeline.search.request import SearchRequest
from lutnas.pipeline.search.sources import DONOR_TOLERANCE, Source
from lutnas.progress import OnProgress, ignore
from lutnas.runtimes.model import Card, Model
from lutnas.spaces import Architecture, Domain, Limit
from lutnas.spaces.donors import DonorSpace
from lutnas.winner.evidence import Evidence, remember_run
from lutnas.winner.network import Network, card_for

_LARGER_DONOR = "timm/resnet50.a1_in1k"


def subnet_judge(name: str, trained: Trained) -> scores.Judge:
    """Return the judge for the score "agreement" or "accuracy"."""
    if name == "agreement":
        return scores.agreement_judge(trained.supernet, trained.run.domain, trained.calibration)
    if len(trained.validation) < 2:
        raise InputError(
            f"{trained.run.folder} has no validation images. Use another --score, or train with "
            "--validation."
        )
    return scores.accuracy_judge(trained.supernet, trained.validation)


class RunSource(Source):
    """The subnets of a trained supernet."""

    default_score = "agreement"

    def __init__(self, trained: Trained, request: SearchRequest, on_progress: OnProgress) -> None:
        super().__init__(request, on_progress)
        run = trained.run
        self.trained = trained
        self.trained_domain = run.trained_domain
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
        return network, self._evidence(arch.resolution, ignore)

    def guesses(self, arch: Architecture, images: Images) -> Indices:
        """Return the class that the network gives each image."""
        logits = extracted_logits(self._supernet_for(arch), arch, self.trained.calibration, images)
        return np.asarray(logits.argmax(1))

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
            if data := self.request.data:
                reader = ImageReader(side, on_progress, run.reading)
                evidence = evidence.with_data(data, reader, run.classes, is_reduced=False)
            self._evidence_by_side[side] = evidence
        return self._evidence_by_side[side]


class DonorRunSource(RunSource):
    """The donors that a run on photos has trained, and their cuts."""

    tolerance = DONOR_TOLERANCE

    def __init__(self, trained: Trained, request: SearchRequest, on_progress: OnProgress) -> None:
        super().__init__(trained, request, on_progress)
        self._chooser = Chooser(trained)
        self._is_exact = request.method.strategy == "exact" and not self.family
        if self._is_exact:
            self.refusal = (
                f"Nothing that {trained.run.folder} trained meets the budget. Raise it, or train "
                "again with it as --device and --latency."
            )

    def propose(self, domain: Domain, score: Score, limits: list[Limit]) -> list[Architecture]:
        if self._is_exact and isinstance(domain.space, DonorSpace):
            return self._chooser.candidates(domain.space, limits)
        return super().propose(domain, score, limits)

    def advice_for_more(self, domain: Domain, budget: str) -> str:
        if self._chooser.run.plan.students[-1].donor in list(STOCK)[:-1]:
            return f"train again with {budget}, which chooses a larger donor"
        return f"train again with {budget} and a larger donor, such as --init {_LARGER_DONOR}"

    def whole_donor(self, arch: Architecture, test: Images) -> tuple[Architecture, float | None]:
        trained = self.trained
        classes = trained.run.domain.classes
        whole = self._chooser.run.space.chain(arch.donor, arch.resolution, classes).whole
        if whole == arch or not len(test):
            return whole, None
        return whole, accuracy(trained.supernet, whole, trained.calibration, test)

    def _trained_score(self, domain: Domain) -> Score:
        # Candidates are picked by the damage of each cut, so the score needs no surrogate.
        if self.score_name == "agreement":
            return Score(self._chooser.agreement, lambda block: 0)
        return Score(subnet_judge(self.score_name, self.trained), lambda block: 0)

    def _model(self, arch: Architecture) -> Model:
        if not self.request.method.finetune:
            return super()._model(arch)
        supernet = self._chooser.fine_tuned(arch, self.on_progress)
        return extract(supernet, arch, self.trained.calibration)

    def _supernet_for(self, arch: Architecture) -> Supernet:
        return self._chooser.adapted(arch)
