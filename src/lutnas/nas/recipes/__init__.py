"""The recipes. Each is a file with a loss and the batches that it is computed on."""

from lutnas.nas.recipes import distil, fine_tune, matchnas
from lutnas.nas.recipes.step import Recipe

RECIPES: dict[str, Recipe] = {
    "distil": distil.RECIPE,
    "fine-tune": fine_tune.RECIPE,
    "matchnas": matchnas.RECIPE,
}
