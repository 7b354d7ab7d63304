"""A device as CCDNAS sees it."""

from typing import Unpack

from lutnas.api.options import Options, StrPath
from lutnas.api.predict import block_costs
from lutnas.api.results import BlockCost
from lutnas.api.tables.query import TableQuery


def device_features(device: StrPath, **options: Unpack[Options]) -> list[BlockCost]:
    """CCDNAS's Eq. 6: each operator's latency, in an order that depends only on the space."""
    predictor = TableQuery.of(device, options).predictor()
    operators = predictor.space.operators(predictor.resolution)
    return block_costs(predictor, {str(index): block for index, block in enumerate(operators)})
