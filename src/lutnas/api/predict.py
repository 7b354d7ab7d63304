"""Latencies from a stored table."""

from collections.abc import Iterable
from typing import Unpack

from lutnas.api.options import Options, StrPath
from lutnas.api.results import BlockCost, Prediction
from lutnas.api.tables.query import TableQuery
from lutnas.predictors.table import TablePredictor
from lutnas.progress import OnProgress, ignore
from lutnas.spaces import Architecture, Block, Family


def predict(
    device: StrPath,
    archs: str | Iterable[str],
    *,
    breakdown: bool = False,
    on_progress: OnProgress = ignore,
    **options: Unpack[Options],
) -> list[Prediction]:
    """A latency and its 90% interval for each architecture, and with `breakdown` each block's."""
    query = TableQuery.of(device, options, on_progress)
    predictors: dict[tuple[str, ...], TablePredictor] = {}
    predictions = []
    for text in [archs] if isinstance(archs, str) else archs:
        start = tuple(text.split("/", 2)[:2])
        if not (predictor := predictors.get(start)):
            predictor = predictors[start] = _predictor_for(text, query)
        latency_ms = predictor.latency_of(text)
        low_ms, high_ms = predictor.interval(latency_ms)
        predictions.append(
            Prediction(
                arch=text,
                latency_ms=latency_ms,
                low_ms=low_ms,
                high_ms=high_ms,
                estimated=predictor.is_estimated(text),
                imported=predictor.table.header.imported,
                blocks=_breakdown(predictor, text) if breakdown else None,
            )
        )
    return predictions


def _predictor_for(text: str, query: TableQuery) -> TablePredictor:
    query = query.narrowed_to(Family.of(text))
    if len(query.spaces) == 1:  # a mistake in the string matters more than a missing table
        Architecture.parse(text, query.spaces[0])
    return query.predictor()


def _breakdown(predictor: TablePredictor, text: str) -> list[BlockCost]:
    blocks = Architecture.parse(text, predictor.space).blocks(predictor.classes)
    return block_costs(predictor, blocks)


def block_costs(predictor: TablePredictor, blocks: dict[str, Block]) -> list[BlockCost]:
    return [
        BlockCost(
            position=position,
            block=block.key,
            latency_ms=predictor.block_ms(block),
            source=predictor.costs[block].source,
            uncertainty_ms=predictor.costs[block].uncertainty_ms,
        )
        for position, block in blocks.items()
    ]
