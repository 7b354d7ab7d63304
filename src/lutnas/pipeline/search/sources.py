"""Where a search's candidates and their weights come from, and the two sources that need no run."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random

from lutnas.errors import InputError
from lutnas.images.catalogue import FULL_WHITE, Reading
from lutnas.images.collection import Images
from lutnas.images.reader import ImageReader
from lutnas.images.seen import Seen
from lutnas.nas.pretrained.stock import IMAGENET_CLASSES, SPACE, STOCK, credits
from lutnas.nas.search.scores import UNTRAINED_SCORES, Score
from lutnas.nas.search.strategies import STRATEGIES
from lutnas.pipeline.search.request import SearchRequest
from lutnas.progress import OnProgress
from lutnas.runtimes.model import Card
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Domain, Limit, Space, load_space
from lutnas.spaces.donors import DonorSpace
from lutnas.tables.ensure import space_to_search
from lutnas.winner.evidence import NO_IMAGES, Evidence
from lutnas.winner.network import Network, card_for

DONOR_TOLERANCE = 1.0  # points of score, among donors, where the runner-up may be far worse
NOT_FINE_TUNED = "Only a winner of a run on photos is fine-tuned. Leave out --no-finetune."
_LABELS_FROM = "microsoft/resnet-50"  # timm's models do not list their classes
_TRAINED_AT = 224
_READING = Reading(white_level=FULL_WHITE)


class Source(ABC):
    """The networks that a search chooses among, and their weights.

    A source is made before any device is profiled, and refuses the options that do not suit it.
    """

    default_score: str
    has_weights = True
    tells_strangers = False
    classes: int | None = None  # if it needs tables with this many
    trained_domain: Domain | None = None  # if it has weights for only a part of a table's domain
    family: Sequence[Architecture] = ()  # if it has weights for only these
    tolerance = math.inf  # how many points a finalist that passed may lie below one that did not
    refusal: str | None = None  # for a budget that the space can meet, but no candidate can

    def __init__(self, request: SearchRequest, on_progress: OnProgress) -> None:
        self.request = request
        self.on_progress = on_progress
        self.score_name = request.method.score or self.default_score
        self._rng = Random(request.method.seed)

    def prepare_for(self, formats: Sequence[ModelFormat]) -> None:  # noqa: B027
        """Take note of the kinds of file to write, and refuse any that could not be delivered."""

    def score(self, domain: Domain) -> Score:
        return UNTRAINED_SCORES[self.score_name](domain)

    def propose(self, domain: Domain, score: Score, limits: list[Limit]) -> list[Architecture]:
        """Return finalists that are within the limits."""
        return STRATEGIES[self.request.method.strategy](domain, limits, score.surrogate, self._rng)

    def lives_up(self, arch: Architecture, rivals: Callable[[], list[Architecture]]) -> bool:
        """Return whether the winner is as good as its score. If not, it is proposed no more."""
        return True

    @abstractmethod
    def card(self, arch: Architecture) -> Card | None:
        """Return the description that the network's file will hold, which counts in its size."""

    @abstractmethod
    def weights(self, arch: Architecture, domain: Domain) -> tuple[Network, Evidence]:
        """Return the network with its weights, and the images to calibrate and test it on."""

    def advice_for_more(self, domain: Domain, budget: str) -> str | None:
        """Say how to get larger candidates, for the `budget` in options that these leave unused."""
        if isinstance(domain.space, DonorSpace):
            return None  # no pretrained classifier of ours would use it
        return "search with a larger --space or --resolution"

    def whole_donor(
        self, arch: Architecture, test: Images
    ) -> tuple[Architecture, float | None] | None:
        """Return the winner's whole donor, if it has one, and its accuracy if that differs."""
        return None


def source_without_run(request: SearchRequest, on_progress: OnProgress) -> Source:
    """Return the pretrained donors if the request's space is theirs, or else untrained networks."""
    method = request.method
    query = request.query
    if method.score and method.score not in UNTRAINED_SCORES:
        raise InputError(f"--score {method.score} needs trained weights. Give a run as --supernet.")
    if not method.finetune:
        raise InputError(NOT_FINE_TUNED)
    if request.strangers:
        raise InputError(
            "--strangers needs a network of your own classes. Give a run as --supernet."
        )
    if query.names_a_transformer:
        raise InputError("A transformer's head is fitted to your photos. Give a run as --supernet.")
    space = space_to_search(query)
    if _is_pretrained(space):
        return ImageNetSource(request, on_progress)
    if request.data:
        raise InputError("--data needs trained weights. Give a run as --supernet.")
    if space.name == "mbv3-large" and query.names_a_device and not query.spaces:
        raise InputError(
            f"{query.name} is away, and its table is of mbv3-large, which has no weights. For a "
            "pretrained classifier, attach it. For an untrained network, add --space mbv3-large."
        )
    return UntrainedSource(request, on_progress)


class UntrainedSource(Source):
    """Every network of the space, with random weights."""

    default_score = "zen"
    has_weights = False

    def card(self, arch: Architecture) -> None:
        return None

    def weights(self, arch: Architecture, domain: Domain) -> tuple[Network, Evidence]:
        return Network.untrained(arch, domain.classes), Evidence()


class ImageNetSource(Source):
    """The pretrained donors, each whole, since a rewritten one would need training."""

    default_score = "imagenet"
    classes = IMAGENET_CLASSES
    tolerance = DONOR_TOLERANCE
    refusal = (
        "No pretrained classifier meets the budget, and a smaller network needs training. "
        "Raise the budget, or train on your photos and give the run as --supernet."
    )

    def __init__(self, request: SearchRequest, on_progress: OnProgress) -> None:
        super().__init__(request, on_progress)
        if request.query.classes not in (None, IMAGENET_CLASSES):
            raise InputError(
                f"With no run, the winner has ImageNet's {IMAGENET_CLASSES} classes. For your own, "
                "use `lutnas train`. For an untrained network, add --space mbv3-large."
            )
        if request.method.strategy != "exact":
            raise InputError("Every pretrained classifier is considered. Leave out --strategy.")
        self._is_reduced = False

    def prepare_for(self, formats: Sequence[ModelFormat]) -> None:
        self._is_reduced = any(each.is_lossy for each in formats)
        if self._is_reduced and not self.request.data:
            raise InputError(
                "A file in reduced precision is compared with fp32 on real images. Give some "
                "photos like those that it will see as --data, or use fp32."
            )

    def score(self, domain: Domain) -> Score:
        if self.request.method.score:
            return super().score(domain)
        return Score(_estimated_accuracy, lambda block: 0)

    def propose(self, domain: Domain, score: Score, limits: list[Limit]) -> list[Architecture]:
        assert isinstance(domain.space, DonorSpace)
        chains = domain.space.layout(0, IMAGENET_CLASSES).chains.values()
        return [each.whole for each in chains if domain.fits(each.whole, limits)]

    def card(self, arch: Architecture) -> Card:
        return card_for(arch, self._labels, _digest(arch), "crop")

    def weights(self, arch: Architecture, domain: Domain) -> tuple[Network, Evidence]:
        from lutnas.nas.pretrained.donors import frozen_donor
        from lutnas.nas.supernet.subnets import extract

        source = STOCK[arch.donor].source
        supernet, whole = frozen_donor(source, arch.resolution, arch.donor)
        model = extract(supernet, whole, NO_IMAGES)
        credited = credits(source, None)
        network = Network.trained(arch, model, self._labels, _READING, _digest(arch), credited)
        evidence = Evidence(seen=Seen.of_nothing())
        if data := self.request.data:
            reader = ImageReader(arch.resolution, self.on_progress, _READING)
            evidence = evidence.with_data(data, reader, self._labels, self._is_reduced)
        return network, evidence

    @cached_property
    def _labels(self) -> list[str]:
        """Return each class's first name."""
        from lutnas.nas.own_options import distinct
        from lutnas.nas.pretrained.hub import read_hub_config

        names = read_hub_config(_LABELS_FROM)["id2label"]
        return distinct([names[str(n)].partition(",")[0] for n in range(IMAGENET_CLASSES)])


def _digest(arch: Architecture) -> str:
    return hashlib.sha256(STOCK[arch.donor].source.encode()).hexdigest()


def _is_pretrained(space: Space) -> bool:
    stock = load_space(SPACE)
    assert isinstance(stock, DonorSpace)
    return isinstance(space, DonorSpace) and set(space.donors) <= set(stock.donors)


def _estimated_accuracy(arch: Architecture) -> float:
    """Return the published top-1, less an estimate of what another resolution costs."""
    return STOCK[arch.donor].top1 - 20 * math.pow(abs(math.log(arch.resolution / _TRAINED_AT)), 1.5)
