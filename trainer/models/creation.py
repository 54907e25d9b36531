"""The buyer's side: from the [model] settings to a graph and its starting weights."""

from pathlib import Path

from trainer.data.recipe import Recipe
from trainer.models.graph import Graph
from trainer.models.presets import preset
from trainer.models.randomness import seeded
from trainer.models.settings import ModelSettings
from trainer.tensors import Weights


def create(settings: ModelSettings, recipe: Recipe, base_dir: Path) -> tuple[Graph, Weights]:
    with seeded(settings.seed):
        graph, weights = preset(settings, recipe)
    if recipe.has_reference:
        weights["output.weight"].zero_()
    return graph, weights
