"""How much a profile measures, and the plan that this writes into a table."""

from dataclasses import dataclass
from pathlib import Path

from lutnas._util.units import check_range
from lutnas.errors import InputError
from lutnas.graph.probes import FEWEST_PROBES, PROBES
from lutnas.lut_data import journal
from lutnas.lut_data.records import Network, ProbeCount, Record, Sample
from lutnas.lut_data.store import Store
from lutnas.lut_data.table import BlockTable, OperatorTable, Table
from lutnas.predictors.blocks import FEWEST_BLOCKS, worth_measuring
from lutnas.predictors.table import priors_for
from lutnas.predictors.transfer import networks_to_time
from lutnas.profiler.networks import plan_networks

QUICK_NETWORKS = 20
MOST_BLOCKS = 500  # a space with more is sampled


@dataclass(frozen=True)
class Coverage:
    """What to time: blocks or operators, and all of them, a quick few, or `blocks` many."""

    quick: bool = False
    blocks: int | None = None
    operators: bool = False

    def __post_init__(self) -> None:
        if self.blocks is None:
            return
        check_range("blocks", self.blocks, FEWEST_BLOCKS, 100_000)
        if self.quick:
            raise InputError("--quick measures no blocks. Leave out --blocks.")
        if self.operators and self.blocks < FEWEST_PROBES:
            raise InputError(f"A table of operators needs {FEWEST_PROBES} probes. Raise --blocks.")

    def write_plan(self, path: Path, store: Store) -> None:
        """Append what the table is to time. Once timing has begun, its networks are final."""
        table = Table.read(path)
        if isinstance(table, OperatorTable):
            records = self._probe_plan(table)
        else:
            assert isinstance(table, BlockTable)
            records = self._quick_plan(table, store) if self.quick else self._full_plan(table)
        if records:
            journal.append_whole(path, records)

    def _probe_plan(self, table: OperatorTable) -> list[Record]:
        count = self.blocks or (PROBES // 4 if self.quick else PROBES)
        return [ProbeCount(count)] if count > table.probe_count else []

    def _quick_plan(self, table: BlockTable, store: Store) -> list[Record]:
        if table.planned:  # an earlier plan, quick or full, is finished instead
            return []
        header = table.header
        priors = priors_for(header, store, [header.resolution])
        archs = networks_to_time(
            header.space, header.resolution, header.classes, priors, QUICK_NETWORKS
        )
        return [*priors, *(Network(str(arch), "quick") for arch in archs)]

    def _full_plan(self, table: BlockTable) -> list[Record]:
        header = table.header
        records: list[Record] = []
        if not table.sittings or all(network.role == "quick" for network in table.planned):
            plan = plan_networks(header.space, header.resolution)
            records += [network for network in plan if network not in table.planned]
        blocks = header.space.blocks(header.resolution, header.classes)
        sampled = len(table.samples[-1].blocks) if table.samples else None
        if self.blocks is None and sampled and (table.lack or len(blocks) > MOST_BLOCKS):
            return records
        count = min(self.blocks or MOST_BLOCKS, len(blocks))
        if count != (sampled or len(blocks)):
            records.append(Sample([block.key for block in worth_measuring(blocks, count)]))
        return records
