"""The search stage: from a request to a winner whose files are the ones that were measured."""

from collections.abc import Sequence
from dataclasses import replace

from lutnas.budgets.target import Target
from lutnas.budgets.verify import Verifier, find_winner, memory_verifier, size_verifier
from lutnas.errors import InputError
from lutnas.nas.runs.run import DonorRun, Run
from lutnas.pipeline.search.delivery import Delivery
from lutnas.pipeline.search.request import SearchRequest
from lutnas.pipeline.search.sources import NOT_FINE_TUNED, Source, source_without_run
from lutnas.progress import OnProgress
from lutnas.results import SearchResult
from lutnas.runtimes.model_format import ModelFormat
from lutnas.spaces import Architecture, Domain, Limit
from lutnas.winner.export import setup_to_run
from lutnas.winner.folder import check_folder
from lutnas.winner.winner import Destination, Winner

_WASTEFUL = 0.5  # a remark is made if the largest network uses less of the budget than this


def run_search(request: SearchRequest, on_progress: OnProgress) -> SearchResult:
    """Find the best network that meets every goal, verify it, and write it to `request.out`.

    A device that is attached is profiled first if it has no table.
    """
    delivery = Search(request, on_progress).finish()
    return delivery.deliver(request.out, request.query.store, on_progress)


def _open_source(request: SearchRequest, on_progress: OnProgress) -> Source:
    if not request.run:
        return source_without_run(request, on_progress)
    # These import torch.
    from lutnas.nas.runs.trained import Trained
    from lutnas.pipeline.search.from_donors import DonorRunSource
    from lutnas.pipeline.search.from_run import RunSource
    from lutnas.pipeline.search.from_transformer import TransformerSource

    trained = Trained.read(Run.read(request.run))
    if request.query.names_a_transformer:
        return TransformerSource(trained, request, on_progress)
    if isinstance(trained.run, DonorRun):
        return DonorRunSource(trained, request, on_progress)
    if not request.method.finetune:
        raise InputError(NOT_FINE_TUNED)
    return RunSource(trained, request, on_progress)


def _prepare_targets(
    request: SearchRequest, source: Source, on_progress: OnProgress
) -> list[Target]:
    """Return each device with its table ready. Later devices use the first one's domain."""
    targets: list[Target] = []
    if not request.has_devices:
        return targets
    for query, budgets in request.goals:
        if targets:
            query = query.within(targets[0].domain)
        elif source.classes:
            query = replace(query, classes=source.classes)
        target = Target.prepare(query, budgets, request.method.verify, on_progress)
        target.tells_strangers = source.tells_strangers
        targets.append(target)
    return targets


def _domain_to_search(request: SearchRequest, source: Source, targets: Sequence[Target]) -> Domain:
    """Return the source's trained range, or else the domain of the first table or of the query."""
    query = request.query
    domain = source.trained_domain or (targets[0].domain if targets else query.new_domain())
    if query.resolution:
        return replace(domain, space=domain.space.only_at(query.resolution))
    return domain


class Search:
    """A search under way, among one source's candidates."""

    def __init__(self, request: SearchRequest, on_progress: OnProgress) -> None:
        source = _open_source(request, on_progress)
        if request.out:
            check_folder(request.out, trained=source.has_weights)
        targets = _prepare_targets(request, source, on_progress)
        self.request = request
        self.source = source
        self.targets = targets
        self.on_progress = on_progress
        self.domain = _domain_to_search(request, source, targets)
        formats = [each.format for each in targets] or [ModelFormat.given(request.query.conditions)]
        source.prepare_for(formats)
        # Devices that share a format share a file, so its size must suit them all.
        self.size_budgets = {
            (format, budgets.size_mb): budgets
            for format, (_, budgets) in zip(formats, request.goals, strict=True)
            if budgets.size_mb
        }
        self.float_blocks = dict.fromkeys(formats, frozenset[str]())
        limits = [
            each
            for _, budgets in request.goals
            for each in budgets.count_limits(self.domain, source.tells_strangers)
        ]
        self.count_limits = list(dict.fromkeys(limits))
        self.score = source.score(self.domain)

    def likely_winner(self, more_limits: Sequence[Limit] = ()) -> Architecture | None:
        """Return the best candidate that is predicted to fit, if any. No finalist is timed."""
        proposed = self._propose_now(more_limits)
        return next(iter(self.score.ranked(proposed, self.on_progress)), None)

    def finish(self) -> Delivery:
        """Find, verify, export and test the winner. Nothing is written yet."""
        winner = self._winner()
        self._check_size(winner)
        return Delivery(
            winner=winner,
            targets=self.targets,
            score=self.score,
            score_name=self.source.score_name,
            strategy=self.request.method.strategy,
            source=self.source,
            own_bests=self._own_bests(winner.network.arch),
            remarks=self._unused_budget(),
        )

    def _winner(self) -> Winner:
        """Search, and return the exported winner.

        An int8 file may need blocks in float. That slows it, so the search is then repeated.
        """
        winner: Winner | None = None
        while True:
            arch = self._best()
            if winner and arch == winner.network.arch:
                return winner
            if not self.source.lives_up(arch, self._propose_now):
                continue
            winner = self._exported(arch)
            files = winner.files.items()
            if all(file.float_blocks <= self.float_blocks[format] for format, file in files):
                return winner
            for format, file in files:
                self.float_blocks[format] |= file.float_blocks
            for target in self.targets:
                target.leave_in_float(self.float_blocks[target.format], arch)

    def _check_size(self, winner: Winner) -> None:
        """Refuse a file that is over its budget, which was verified with random weights."""
        for (format, _), budgets in self.size_budgets.items():
            file_mb = winner.files[format].megabytes
            if budgets.missed({"size": file_mb}):
                raise InputError(
                    f"With its trained weights the file takes {file_mb:.6g} MB, which is just over "
                    "--size. Search again with 1% less."
                )

    def _own_bests(self, winner: Architecture) -> list[Architecture]:
        """Among several devices, return the winner for each one's latency budget alone."""
        if len(self.targets) < 2 or not all(target.budget_ms for target in self.targets):
            return []
        bests = []
        for target in self.targets:
            proposed = self._propose(target.limits())
            rivals = [each for each in proposed if not target.turned_down(each)]
            bests.append(self.score.ranked([winner, *rivals[:2]], self.on_progress)[0])
        return bests

    def _unused_budget(self) -> list[str]:
        """Return a remark if the largest candidate leaves most of the tightest budget unused."""
        shares = []
        for target in self.targets:
            if target.budget_ms:
                archs = self.source.family or [self.domain.most(target.predictor.block_ms)]
                slowest_ms = max(map(target.predictor.latency_ms, archs))
                shares.append((slowest_ms / target.budget_ms, target))
        if not shares:
            return []
        share, target = max(shares, key=lambda each: each[0])
        budget = f"--device {target.name} --latency {target.budget_ms:g}ms"
        advice = self.source.advice_for_more(self.domain, budget)
        if share >= _WASTEFUL or not advice:
            return []
        return [
            f"The largest network uses {share:.0%} of the budget on {target.name}. "
            f"To use the rest, {advice}."
        ]

    def _verifiers(self) -> list[Verifier]:
        source = self.source
        verifiers: list[Verifier] = []  # the quickest to measure first
        for (format, _), budgets in self.size_budgets.items():
            blocks = self.float_blocks[format]
            verifiers.append(
                size_verifier(
                    budgets, format, blocks, self.domain, source.card, source.tells_strangers
                )
            )
        for target in self.targets:
            if target.budgets.memory_mb:
                verifiers.append(memory_verifier(target, self.domain))
        return [*verifiers, *self.targets]

    def _best(self) -> Architecture:
        source = self.source
        verifiers = self._verifiers()
        loosest = [limit for each in verifiers for limit in each.limits(with_margin=False)]
        if source.refusal and not self._propose(loosest):
            raise InputError(source.refusal)
        return find_winner(verifiers, self._propose, self.score, self.on_progress, source.tolerance)

    def _propose_now(self, more_limits: Sequence[Limit] = ()) -> list[Architecture]:
        """Return the candidates that fit, by the measurements so far."""
        limits = [limit for each in self._verifiers() for limit in each.limits()]
        return self._propose([*limits, *more_limits])

    def _propose(self, limits: list[Limit]) -> list[Architecture]:
        return self.source.propose(self.domain, self.score, [*self.count_limits, *limits])

    def _exported(self, arch: Architecture) -> Winner:
        network, evidence = self.source.weights(arch, self.domain)
        has_weights = self.source.has_weights
        destinations = []
        for format, blocks in self.float_blocks.items():
            devices = [each.setup for each in self.targets if each.format == format]
            own = next(iter(devices), None)
            setup = setup_to_run(format, own, self.request.query.tools) if has_weights else None
            destinations.append(Destination(format, setup, devices, blocks))
        is_measured = any(target.setup for target in self.targets)
        is_wanted = bool(self.request.out or has_weights or self.size_budgets or is_measured)
        return Winner.exported(network, evidence, destinations, self.on_progress, is_wanted)
