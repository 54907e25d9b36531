"""Applying a recipe to a file of any format."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainer.base.errors import InputError
from trainer.data import samples
from trainer.data.arrays import Arrays, read_arrays
from trainer.data.examples import Examples, Prepared
from trainer.data.recipe import Recipe, Statistics
from trainer.data.settings import DataSettings
from trainer.data.source import Source

if TYPE_CHECKING:
    from trainer.data.table import Table


def fit(settings: DataSettings, base_dir: Path) -> tuple[Recipe, Statistics, Examples]:
    """The buyer's validation set, with the recipe and the statistics that come of it."""
    source = settings.source(base_dir)
    if source.is_table:
        from trainer.data import features

        recipe, prepared = features.fit(settings, source)
    else:
        arrays = read_arrays(source, settings.image_size or ())
        recipe = samples.complete(settings, source, arrays)
        prepared = samples.prepare(source, arrays, recipe, None, labelled=True)
    return recipe, prepared.statistics, require_rows(source, prepared.examples)


def load(source: Source, recipe: Recipe, statistics: Statistics | None) -> Examples:
    """A seller's training rows. Without `statistics` the rows are the same, scaled by their own."""
    source = for_training(source, recipe)
    return require_rows(source, prepare(source, recipe, None if recipe.scaling == "site" else statistics).examples)


def for_training(source: Source, recipe: Recipe) -> Source:
    """Within both the owner's dates and the task's."""
    since = max(filter(None, (source.since, recipe.train_since)), default=None)
    until = min(filter(None, (source.until, recipe.train_until)), default=None)
    return source.model_copy(update={"since": since, "until": until})


def read(source: Source, recipe: Recipe | None = None) -> "Table | Arrays":
    """The file's content, with the recipe's missing markers or at its image size."""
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
) -> Prepared:
    """Any rows, whatever the recipe's training dates. Statistics are measured from them unless given.

    `content` is what `read` gave, for a caller that needs that too.
    """
    if statistics:
        statistics.check_fits(recipe)
    content = read(source, recipe) if content is None else content
    if isinstance(content, Arrays):
        return samples.prepare(source, content, recipe, statistics, labelled)
    from trainer.data import features

    frame = features.Frame.read(content, recipe, labelled)
    del content  # the cells go before the tensors come
    return features.tensors(frame, recipe, statistics)


def require_rows(source: Source, examples: Examples) -> Examples:
    if not len(examples):
        reasons = ", ".join(f"{count:,} as {reason}" for reason, count in examples.dropped.items())
        raise InputError(f"every row of {source.path} is dropped ({reasons}); check the file against the recipe")
    return examples
