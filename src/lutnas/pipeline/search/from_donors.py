"""The donors that a run on photos has trained, whole or rewritten, as a search's candidates."""

from collections.abc import Callable, Sequence

from lutnas.images.collection import Images
from lutnas.nas.pretrained.stock import STOCK
from lutnas.nas.rewriting.chooser import Chooser
from lutnas.nas.rewriting.rewriter import Rewriter
from lutnas.nas.runs.trained import Trained
from lutnas.nas.search.scores import Score, accuracy_judge
from lutnas.nas.supernet.network import Supernet
from lutnas.nas.supernet.subnets import accuracy
from lutnas.pipeline.search.from_run import RunSource, require_validation
from lutnas.pipeline.search.request import SearchRequest
from lutnas.pipeline.search.sources import DONOR_TOLERANCE
from lutnas.progress import OnProgress, Progress
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Domain, Limit
from lutnas.spaces.donors import DonorSpace

_LARGER_DONOR = "timm/resnet50.a1_in1k"
# How far a tuned winner's agreement may fall below a whole donor's by chance: in points, and then
# as a number of images.
_CHANCE_POINTS = 1.0
_CHANCE_IMAGES = 3


class DonorRunSource(RunSource):
    tolerance = DONOR_TOLERANCE

    def __init__(self, trained: Trained, request: SearchRequest, on_progress: OnProgress) -> None:
        super().__init__(trained, request, on_progress)
        self._rewriter = Rewriter(trained)
        self._chooser = Chooser(self._rewriter, request.method.finetune, on_progress)
        self._tuned: dict[Architecture, Supernet] = {}
        self._is_exact = request.method.strategy == "exact" and not self.family
        if self._is_exact:
            self.refusal = (
                f"Nothing that {trained.run.folder} trained meets the budget. Raise it, or train "
                "again with it as --device and --latency."
            )

    def prepare_for(self, formats: Sequence[ModelFormat]) -> None:
        self._chooser.in_int8 = any(each.precision == "int8" for each in formats)

    def propose(self, domain: Domain, score: Score, limits: list[Limit]) -> list[Architecture]:
        if self._is_exact and isinstance(domain.space, DonorSpace):
            return self._chooser.candidates(domain.space, limits)
        return super().propose(domain, score, limits)

    def lives_up(self, arch: Architecture, rivals: Callable[[], list[Architecture]]) -> bool:
        """Tune a rewritten winner, and measure it against the whole donors that fit."""
        rewriter = self._rewriter
        if rewriter.is_whole(arch) or arch in self._tuned:
            return True
        method = self.request.method
        if method.finetune:
            self._tuned[arch] = rewriter.tuned(arch, method.tuning_seconds, self.on_progress)
        wholes = [each for each in rivals() if rewriter.is_whole(each)]
        if not (wholes and self._is_exact and self.score_name == "agreement"):
            return True
        rival = max(wholes, key=self._chooser.agreement)
        own, other = map(self._measured_agreement, (arch, rival))
        self.on_progress(
            Progress(
                f"The rewritten winner's agreement is {own:.1f}, and {rival}'s is {other:.1f}."
            )
        )
        chance = _CHANCE_POINTS + 100 * _CHANCE_IMAGES / rewriter.examination.size
        if own < other - chance:
            self.on_progress(Progress("So the search goes on among whole donors."))
            self._chooser.may_rewrite = False
        return self._chooser.may_rewrite

    def advice_for_more(self, domain: Domain, budget: str) -> str:
        if self._rewriter.run.plan.students[-1].donor in list(STOCK)[:-1]:
            return f"train again with {budget}, which chooses a larger donor"
        return f"train again with {budget} and a larger donor, such as --init {_LARGER_DONOR}"

    def whole_donor(self, arch: Architecture, test: Images) -> tuple[Architecture, float | None]:
        trained = self.trained
        classes = trained.run.domain.classes
        whole = self._rewriter.run.space.chain(arch.donor, arch.resolution, classes).whole
        if whole == arch or not len(test):
            return whole, None
        return whole, accuracy(self._supernet_for(whole), whole, trained.calibration, test)

    def _trained_score(self, domain: Domain) -> Score:
        # Candidates are picked by the damage of each rewrite, so the score needs no surrogate.
        if self.score_name == "agreement":
            return Score(self._chooser.agreement, lambda block: 0)
        require_validation(self.trained)
        return Score(self._repaired_accuracy, lambda block: 0)

    def _repaired_accuracy(self, arch: Architecture) -> float:
        return accuracy_judge(self._rewriter.repaired(arch), self.trained.validation)(arch)

    def _measured_agreement(self, arch: Architecture) -> float:
        return self._rewriter.examination.agreement(arch, self._supernet_for(arch))

    def _supernet_for(self, arch: Architecture) -> Supernet:
        return self._tuned.get(arch) or self._rewriter.repaired(arch)
