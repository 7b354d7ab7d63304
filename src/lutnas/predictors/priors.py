"""Other devices' tables, boiled down to what a table of few timings keeps of them."""

import math
from collections.abc import Collection
from contextlib import suppress

from lutnas.errors import InputError
from lutnas.lut_data.records import Header, Prior
from lutnas.lut_data.store import Entry, Store
from lutnas.lut_data.table import Table
from lutnas.predictors.blocks import FEWEST_BLOCKS
from lutnas.predictors.table import TablePredictor

MOST_PRIORS = 16


def priors_for(header: Header, store: Store, resolutions: Collection[int]) -> list[Prior]:
    """For each other device and runtime, its table that is nearest to this one."""

    def distance(entry: Entry) -> tuple[bool, float, bool]:
        ratio = entry.header.resolution / header.resolution
        return entry.header.space != header.space, abs(math.log(ratio)), entry.is_bundled

    priors: dict[object, Prior] = {}
    for entry in sorted(store.listing.entries, key=distance):
        other = entry.header
        is_new = other.identity != header.identity and other.conditions not in priors
        if is_new and len(priors) < MOST_PRIORS:
            with suppress(InputError):  # unfinished or damaged
                if len(costs := _costs(Table.read(entry.path), resolutions)) >= FEWEST_BLOCKS:
                    priors[other.conditions] = Prior(str(other), costs)
    return list(priors.values())


def _costs(table: Table, wanted: Collection[int]) -> dict[str, float]:
    """Where it knows several resolutions, at those nearest to the ends of the wanted range."""
    costs = {}
    for resolution in {table.nearest_resolution(end(wanted)) for end in (min, max)}:
        predictor = TablePredictor(table, resolution=resolution)
        space = table.header.space
        for block in dict.fromkeys([*space.operators(resolution), *predictor.classifiers]):
            costs[block.key] = float(f"{predictor.block_ms(block):.5g}")
    return costs
