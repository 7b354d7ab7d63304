"""The features that describe a device to CCDNAS."""

from typing import Unpack

from lutnas.options import Options, StrPath, refuse_options, refuse_tools
from lutnas.results import BlockCost
from lutnas.tables.predict import block_costs
from lutnas.tables.query import TableQuery


def device_features(device: StrPath, **options: Unpack[Options]) -> list[BlockCost]:
    """Return each operator's latency, as in CCDNAS's Eq. 6.

    The order depends only on the space.
    """
    refuse_tools(options)
    refuse_options(options, ["classes"], "A device's features hold no classifier.")
    query = TableQuery.of(device, options)
    predictor = query.predictor()
    domain = query.domain_of(predictor)
    operators = domain.space.operators(domain.resolution)
    return block_costs(predictor, {str(index): block for index, block in enumerate(operators)})
