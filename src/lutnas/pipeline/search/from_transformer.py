"""A frozen transformer with a linear head, as the source of a search's candidates."""

import numpy as np

from lutnas.errors import InputError
from lutnas.images.collection import Images, Indices
from lutnas.nas.frozen.linear_head import LinearHeads
from lutnas.nas.pretrained.stock import TRANSFORMERS, credits
from lutnas.nas.runs.run import DonorRun
from lutnas.nas.runs.trained import Trained
from lutnas.nas.search.scores import Score
from lutnas.pipeline.search.from_run import RunSource
from lutnas.pipeline.search.request import SearchRequest
from lutnas.pipeline.search.sources import DONOR_TOLERANCE
from lutnas.progress import OnProgress
from lutnas.runtimes.model import Model
from lutnas.spaces import Architecture, Domain, Limit
from lutnas.spaces.donors import DonorSpace

# On images unlike ImageNet's, an earlier layer's features may be better than the last one's.
_DEPTH_SHARES = (5 / 6, 2 / 3)


class TransformerSource(RunSource):
    """The transformer at any resolution, whole or ended early. The run gives only its images."""

    tolerance = DONOR_TOLERANCE
    refusal = (
        "No transformer meets the budget. Raise it, add --precision int8, or leave out --space."
    )

    def __init__(self, trained: Trained, request: SearchRequest, on_progress: OnProgress) -> None:
        [space] = request.query.spaces
        assert isinstance(space, DonorSpace)
        self._donor = space.donors[0].name
        if len(space.donors) > 1 or self._donor not in TRANSFORMERS:
            raise InputError(f"The weights of {space.name} are not known. Use dinov2-small.")
        if not isinstance(trained.run, DonorRun):
            raise InputError(f"{space.name} needs a run on photos. Leave out --space.")
        method = request.method
        if method.score not in (None, "agreement") or method.strategy != "exact":
            raise InputError(f"{space.name} is cross-validated. Leave out --score and --strategy.")
        super().__init__(trained, request, on_progress)
        self.trained_domain = None
        self.heads = LinearHeads(TRANSFORMERS[self._donor], trained, on_progress)

    def propose(self, domain: Domain, score: Score, limits: list[Limit]) -> list[Architecture]:
        """Return the whole network at its two highest fitting resolutions, and shallower ones."""
        space = domain.space
        assert isinstance(space, DonorSpace)
        chains = [space.chain(self._donor, each, domain.classes) for each in space.resolutions]
        layers = len(chains[0].body)

        def fitting(depth: int) -> list[Architecture]:
            archs = (chain.first_blocks(depth) for chain in chains)
            return [arch for arch in archs if domain.fits(arch, limits)]

        found = fitting(layers)[-2:]
        for share in _DEPTH_SHARES:
            found += fitting(round(share * layers))[-1:]
        return list(dict.fromkeys(found))

    def guesses(self, arch: Architecture, images: Images) -> Indices:
        return np.asarray(self.heads.logits(arch, images).argmax(1))

    def advice_for_more(self, domain: Domain, budget: str) -> None:
        return None

    def _trained_score(self, domain: Domain) -> Score:
        return Score(self.heads.agreement, lambda block: 0)

    def _model(self, arch: Architecture) -> Model:
        return self.heads.model(arch)

    def _credits(self, arch: Architecture) -> dict[str, str]:
        return credits(TRANSFORMERS[self._donor], self.trained.run.settings.teacher)
