"""Predicting architectures from tables of blocks, and model files from tables of operators."""

import os
from collections.abc import Iterable, Sequence

from lutnas.options import Options, StrPath, refuse_options
from lutnas.predictors.table import TablePredictor
from lutnas.progress import OnProgress
from lutnas.results import BlockCost, Prediction
from lutnas.runtimes.feeds import Shapes
from lutnas.runtimes.model_files import check_unconverted, fed_files, is_model_file
from lutnas.spaces import Architecture, ArchPrefix, Block
from lutnas.tables.lookup import OperatorQuery
from lutnas.tables.query import TableQuery


def predict_models(
    queries: Sequence[TableQuery],
    models: Iterable[StrPath],
    shapes: Shapes,
    signature: str | None,
    options: Options,
    on_progress: OnProgress,
    *,
    with_blocks: bool,
    with_operators: bool,
) -> list[Prediction]:
    """Predict each architecture or model file on each query's device, device by device."""
    if len(queries) > 1:
        models = list(models)  # each device reads them again
    found = [_of_architectures(query, models, with_blocks) for query in queries]
    names = [each for each in found[0] if isinstance(each, str)] if found else []
    if not names:
        fed_files([], shapes, signature=signature)  # refuses the options that are for files
        return [each for own in found for each in own if isinstance(each, Prediction)]

    from lutnas.tables.model_files import FilePredictor  # slow to import

    predictor = FilePredictor(names, shapes, queries[0].conditions.get("runtime"), signature)
    if len(names) == len(found[0]):
        check_unconverted(predictor.files, options.get("precision"), options.get("resolution"))
        cause = "A table of operators serves every model."
        refuse_options(options, ["space", "supernet", "classes"], cause)
    results = []
    for query, own in zip(queries, found, strict=True):
        of_files = iter(predictor.on(OperatorQuery.of(query), with_operators, on_progress))
        results += [next(of_files) if isinstance(each, str) else each for each in own]
    return results


def _of_architectures(
    query: TableQuery, items: Iterable[StrPath], breakdown: bool
) -> list[Prediction | str]:
    """Predict each architecture. A model file is left in the list as its name."""
    predictors: dict[tuple[str, ...], TablePredictor] = {}
    predictions: list[Prediction | str] = []
    for item in items:
        text = os.fspath(item)
        prefix = tuple(text.split("/", 2)[:2])
        predictor = predictors.get(prefix)
        if not predictor:
            if is_model_file(item):
                predictions.append(text)
                continue
            predictor = _predictor_for(text, query)
            predictors[prefix] = predictor
        latency_ms = predictor.latency_of(text)
        low_ms, high_ms = predictor.interval(latency_ms)
        predictions.append(
            Prediction(
                arch=text,
                expected_ms=latency_ms * predictor.pace.usual,
                latency_ms=latency_ms,
                low_ms=low_ms,
                high_ms=high_ms,
                estimated=predictor.is_estimated(text),
                imported=predictor.table.header.imported,
                blocks=_breakdown(predictor, text) if breakdown else None,
                device=predictor.table.header.name,
            )
        )
    return predictions


def _predictor_for(text: str, query: TableQuery) -> TablePredictor:
    query = query.narrowed_to(ArchPrefix.of(text))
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
