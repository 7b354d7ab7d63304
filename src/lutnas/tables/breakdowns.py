"""Where a model file's time goes, as the fields of a result and as CSV."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lutnas._util.csv_rows import to_csv
from lutnas._util.outputs import write_outputs
from lutnas.graph.labels import label_of, label_of_kind, stages_of
from lutnas.graph.operator import Layer
from lutnas.lut_data.records import CSV_VERSION
from lutnas.options import StrPath
from lutnas.predictors.operators.costs import Costs
from lutnas.predictors.operators.savings import best_savings
from lutnas.progress import OnProgress
from lutnas.results import Change, FilePrediction, Input, KindCost, Measurement, OperatorCost
from lutnas.runtimes.breakdown import OperatorTime

_COLUMNS = ["device", "file", "operator", "kind", "latency_ms", "share", "delegated", "source"]
_COLUMNS += ["inputs", "conditions", "format_version", "label", "shape", "stage"]


class Part(NamedTuple):
    """One operator's time and its source. `layer` is None if no trace tells more of it."""

    time: OperatorTime
    source: str
    layer: Layer | None = None

    @property
    def label(self) -> str:
        return label_of(self.layer.operator) if self.layer else label_of_kind(self.time.kind)


def breakdown_fields(parts: Sequence[Part], costs: Costs | None = None) -> dict[str, Any]:
    """Return the `operators`, `kinds` and `changes` of a result. `costs` price the changes."""
    total_ms = sum(part.time.ms for part in parts) or 1
    stages = stages_of([part.layer for part in parts])
    operators = [
        OperatorCost(
            name=(part.layer and part.layer.operator.name) or part.time.name,
            kind=part.time.kind,
            latency_ms=part.time.ms,
            share=100 * part.time.ms / total_ms,
            delegated=part.time.is_delegated,
            source=part.source,
            label=part.label,
            shape=list(part.layer.shape) if part.layer and part.layer.shape else None,
            stage=stage,
        )
        for part, stage in zip(parts, stages, strict=True)
    ]
    traced = [part.layer.operator for part in parts if part.layer]
    each_ms = [part.time.ms for part in parts if part.layer]
    changes = [
        Change(change=change, saves_ms=ms, share=100 * ms / total_ms)
        for change, ms in best_savings(traced, each_ms, costs)
    ]
    return {"operators": operators, "kinds": _kinds(operators), "changes": changes}


def _kinds(operators: Sequence[OperatorCost]) -> list[KindCost]:
    groups = defaultdict(list)
    for each in operators:
        groups[each.kind, each.delegated].append(each)
    kinds = [
        KindCost(
            kind=kind,
            count=len(own),
            latency_ms=sum(each.latency_ms for each in own),
            share=sum(each.share for each in own),
            delegated=delegated,
        )
        for (kind, delegated), own in groups.items()
    ]
    return sorted(kinds, key=lambda each: -each.latency_ms)


def in_words(inputs: Iterable[Input]) -> str:
    return ", ".join(
        f"{each.name} {'x'.join(map(str, each.shape)) or 'scalar'} {each.dtype}" for each in inputs
    )


def write_breakdowns(
    path: StrPath,
    results: Iterable[tuple[str, Measurement | FilePrediction]],
    on_progress: OnProgress,
) -> None:
    """Write a CSV with a row for each operator. Each result is paired with its device's name."""
    rows = [
        (
            *(device, result.file, each.name, each.kind, each.latency_ms, each.share),
            *(each.delegated, each.source, in_words(result.inputs), result.conditions, CSV_VERSION),
            *(each.label, "x".join(map(str, each.shape or ())), each.stage),
        )
        for device, result in results
        for each in result.operators or ()
    ]
    text = to_csv([dict(zip(_COLUMNS, row, strict=True)) for row in rows], _COLUMNS)
    write_outputs({Path(path): text.encode(errors="backslashreplace")}, on_progress)
