"""Applying a recipe to a file of any format."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainer.base.errors import InputError
from trainer.data import samples
from trainer.data.arrays import Arrays, read_arrays
from trainer.data.examples import Examples, PreparedRows
from trainer.data.recipe import Recipe, Statistics
from trainer.data.settings import DataSettings
from trainer.data.source import Source

if TYPE_CHECKING:
    from trainer.data.table import Table


def fit(settings: DataSettings, base_dir: Path) -> tuple[Recipe, Statistics, Examples]:
    """Read the buyer's validation file, and return the completed recipe, the file's statistics and its examples."""
    source = settings.source(base_dir)
    if source.is_table:
        from trainer.data import features

        recipe, prepared = features.fit(settings, source)
    else:
        arrays = read_arrays(source, settings.image_size or ())
        recipe = samples.complete_recipe(settings, source, arrays)
        prepared = samples.prepare(source, arrays, recipe, None, labelled=True)
    return recipe, prepared.statistics, require_rows(source, prepared.examples)


def load(source: Source, recipe: Recipe, statistics: Statistics | None) -> Examples:
    """Read a seller's training examples.

    They are scaled by their own statistics if none are given, or if the recipe has each site scale its own.
    """
    source = for_training(source, recipe)
    return require_rows(source, prepare(source, recipe, None if recipe.scaling == "site" else statistics).examples)


def for_training(source: Source, recipe: Recipe) -> Source:
    """Narrow the source's dates to the recipe's training period."""
    since = max(filter(None, (source.since, recipe.train_since)), default=None)
    until = min(filter(None, (source.until, recipe.train_until)), default=None)
    return source.model_copy(update={"since": since, "until": until})


def read(source: Source, recipe: Recipe | None = None) -> "Table | Arrays":
    """Read a file as a table or as arrays. A recipe adds its missing-value markers, or sets the size of images."""
    if recipe and source.is_table != (recipe.inputs == "table"):
        wanted = "a table" if recipe.inputs == "table" else f"arrays or images of shape {recipe.shape}"
        raise InputError(f"the task takes {wanted}, which {source.path} is not; name another file")
    if not source.is_table:
        return read_arrays(source, recipe.shape if recipe else ())
    from trainer.data.table import read_table

    return read_table(source.model_copy(update={"missing": (*source.missing, *(recipe.missing if recipe else ()))}))


def prepare(
    source: Source,
    recipe: Recipe,
    statistics: Statistics | None,
    *,
    labelled: bool = True,
    content: "Table | Arrays | None" = None,
) -> PreparedRows:
    """Apply a recipe to a file, ignoring its training period. Without `statistics`, measure them from the file.

    A caller that has already called `read` passes the result as `content`.
    """
    if statistics:
        statistics.check_fits(recipe)
    content = read(source, recipe) if content is None else content
    if isinstance(content, Arrays):
        return samples.prepare(source, content, recipe, statistics, labelled)
    from trainer.data import features

    columns = features.RecipeColumns.read(content, recipe, labelled)
    del content  # free the cells before the tensors are allocated
    return features.to_tensors(columns, recipe, statistics)


def require_rows(source: Source, examples: Examples) -> Examples:
    """Return the examples, or raise an error that says why every row was dropped."""
    if not len(examples):
        reasons = ", ".join(f"{count:,} because {reason}" for reason, count in examples.dropped.items())
        raise InputError(f"every row of {source.path} is dropped ({reasons}); check the file against the recipe")
    return examples
