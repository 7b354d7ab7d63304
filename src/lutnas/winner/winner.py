"""A winner: its network, and a tested model file for each format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lutnas._util.units import accuracy_interval
from lutnas.profiler.bench import Setup
from lutnas.progress import OnProgress
from lutnas.results import SearchResult
from lutnas.runtimes import get_runtime
from lutnas.runtimes.model import UNTRAINED
from lutnas.runtimes.model_format import ModelFormat
from lutnas.winner.evidence import Evidence
from lutnas.winner.export import Exported
from lutnas.winner.folder import write_folder
from lutnas.winner.network import Network

_FEWEST_KNOWN = 90  # percent; a threshold from few images may keep this few
UNTESTED = "Its accuracy is unknown. Give labelled images as --data to test it."
NOT_RUN = "This file has been converted and not run. Check it in Xcode before you ship it."
UNCHECKED = (
    "This winner has no record of its training images, and its run was not found, so some of the "
    "test images may have been trained on. Search its run again to give it a record."
)


class Destination(NamedTuple):
    """What a file is written for, where it is tested, and the blocks that were timed in float."""

    format: ModelFormat
    setup: Setup | None
    devices: Sequence[Setup | None]  # that it will run on; None for one that is away
    float_blocks: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Winner:
    network: Network
    evidence: Evidence
    files: dict[ModelFormat, Exported]  # the main one first

    @classmethod
    def exported(
        cls,
        network: Network,
        evidence: Evidence,
        destinations: Sequence[Destination],
        on_progress: OnProgress,
        is_wanted: bool = True,
    ) -> "Winner":
        """Write one file for each format, and test it. One that is not wanted stays empty."""
        files: dict[ModelFormat, Exported] = {}
        reduced = None
        test = evidence.test.images
        for format, setup, devices, float_blocks in destinations:
            number = len(files) + 1
            if network.model.card and format.is_lossy:
                from lutnas.winner.precision import ReducedPrecision

                reduced = reduced or ReducedPrecision(network, evidence, on_progress)
                file = reduced.exported(format, number, setup, float_blocks)
            else:
                file = Exported.of(network, format, number, is_wanted)
                if setup and len(test):
                    file = file.tested(test, setup, on_progress)
            for device in devices:
                if device and device.engine.backend.is_gpu_delegate:
                    from lutnas.winner.on_gpu import checked_on_gpu

                    file = checked_on_gpu(file, network, evidence, device, on_progress)
            files[format] = file
        return cls(network, evidence, files)

    def fields(self, is_kept: bool = True) -> dict[str, Any]:
        """Return the fields of a `SearchResult` that describe its files."""
        images, kind = self.evidence.test
        is_tested = any(file.scorecard for file in self.files.values())
        main_file = next(iter(self.files.values()))
        return main_file.fields(is_kept) | {
            "accuracy_images": len(images) if is_tested else None,
            "accuracy_groups": images.group_count if is_tested else None,
            "accuracy_on": kind if is_tested else None,
            "tells_strangers": bool(self.network.familiarity),
        }

    @property
    def notes(self) -> list[str]:
        notes = [note for file in self.files.values() for note in file.notes]
        if not self.network.model.card:
            return [*notes, UNTRAINED]
        if not all(get_runtime(format.runtime).is_runnable for format in self.files):
            return [*notes, NOT_RUN]
        if not len(self.evidence.test.images):
            return [*notes, UNTESTED]
        if self.evidence.test.kind == "unchecked":
            notes.append(UNCHECKED)
        notes += self._unfamiliar_test()
        untested = {each.runtime for each, file in self.files.items() if not file.scorecard}
        for runtime in sorted(untested):
            install = get_runtime(runtime).install
            notes.append(f"Its accuracy is unknown, since {runtime} cannot run here: {install}")
        return notes

    def _unfamiliar_test(self) -> list[str]:
        """Return a note if far more of the test images count as strangers than was planned."""
        card = next(iter(self.files.values())).scorecard
        if not (card and self.network.familiarity):
            return []
        known = card.known
        if accuracy_interval(known, card.groups)[1] >= _FEWEST_KNOWN:
            return []
        return [
            f"Only {known:.0f}% of the test images count as known, where 95% was planned. They are "
            "unlike the training images, so train on some that were taken as they were."
        ]

    def write(self, folder: Path, result: SearchResult, on_progress: OnProgress) -> None:
        models = {file.name: file.content for file in self.files.values()}
        write_folder(folder, result, self.network, self.evidence.seen, models, on_progress)
