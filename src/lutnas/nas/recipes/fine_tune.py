"""Plain fine-tuning: the donors learn from the labels alone."""

from collections.abc import Iterator

from torch import Tensor

from lutnas.nas.recipes.step import Recipe, Step, TrainingSet


def losses(step: Step, images: TrainingSet) -> Iterator[Tensor]:
    return step.supervised_losses(images.labelled, step.settings.batch)


RECIPE = Recipe(
    losses,
    defaults={"steps": 400, "batch": 32, "learning_rate": 4e-4},
    uses_unlabelled=False,
    unused=("method", "mu", "threshold", "strong_students"),
    why_unused="fine-tune learns from the labels alone.",
)
