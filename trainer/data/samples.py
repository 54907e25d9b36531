"""Applying a recipe to arrays and images."""

from typing import Any

import numpy as np

from trainer.base.errors import InputError
from trainer.data.arrays import Arrays, missing_labels_error
from trainer.data.examples import (
    PIXEL_MAX,
    PreparedRows,
    RowSelection,
    label_indices,
    make_examples,
    scale_of,
    target_statistics,
)
from trainer.data.recipe import MAX_CLASSES, Recipe, Statistics
from trainer.data.settings import DataSettings
from trainer.data.source import Source


def complete_recipe(settings: DataSettings, source: Source, arrays: Arrays) -> Recipe:
    """Build the recipe, taking what the buyer left out from the validation arrays."""
    if arrays.y is None:
        raise missing_labels_error(source)
    x, y = arrays.x, arrays.y
    usual = "pixels" if x.dtype == np.uint8 else "tokens" if x.dtype.kind in "iu" else "numbers"
    inputs = settings.inputs or usual
    predicts = settings.predicts or ("number" if y.dtype.kind == "f" else "class")
    classes = settings.classes or (_classes(y) if predicts == "class" else ())
    shape = (_channels_first(x) if inputs == "pixels" else x).shape[1:]
    return settings.recipe(inputs=inputs, shape=shape, classes=classes, scaling=settings.scaling or "none")


def prepare(
    source: Source, arrays: Arrays, recipe: Recipe, statistics: Statistics | None, labelled: bool
) -> PreparedRows:
    """Check, convert and scale the arrays. Without `statistics`, measure them from the rows that are kept."""
    x = _inputs(source, arrays.x, recipe)
    selection = RowSelection(len(x))
    if arrays.x.dtype.kind == "f":
        selection.drop(~np.isfinite(x).reshape(len(x), -1).all(axis=1), "an input is not a finite number")
    truth = _truth(source, arrays.y, recipe, selection) if labelled else np.zeros(len(x))
    rows = np.flatnonzero(selection.kept)
    if len(rows) < len(x):
        x, truth = x[rows], truth[rows]
    axis = recipe.scaled_axis
    features = np.moveaxis(x, axis + (axis >= 0), -1)
    if statistics is None:
        columns = [features[..., index] for index in range(recipe.numeric_inputs if len(x) else 0)]
        means = tuple(float(column.mean(dtype=np.float64)) for column in columns)
        measured: dict[str, Any] = {"means": means, "scales": tuple(map(scale_of, columns)), "fills": means}
        statistics = Statistics(**measured, **target_statistics(recipe, truth, None))
    if recipe.numeric_inputs and len(x):
        features -= np.array(statistics.means, np.float32)
        features /= np.array(statistics.scales, np.float32)
    examples = make_examples(recipe, statistics, x, truth, None, dropped=selection.dropped(), rows=rows)
    return PreparedRows(examples, statistics, selection)


def _classes(y: np.ndarray) -> tuple[str, ...]:
    """List the classes. Labels that count from 0 keep their numbers as outputs, as a buyer's own model expects."""
    if y.dtype.kind in "iu" and y.min() >= 0 and y.max() < MAX_CLASSES:
        return tuple(map(str, range(int(y.max()) + 1)))
    return tuple(label for label in np.unique(y).astype(str).tolist() if label not in ("", "nan"))


def _channels_first(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[:, None]
    return np.moveaxis(x, 3, 1) if x.ndim == 4 and x.shape[3] <= 4 < x.shape[1] else x


def _inputs(source: Source, x: np.ndarray, recipe: Recipe) -> np.ndarray:
    if recipe.inputs in ("pixels", "tokens"):
        most = 255 if recipe.inputs == "pixels" else np.iinfo(np.int64).max
        if x.dtype.kind not in "iu" or x.min() < 0 or x.max() > most:
            wanted = "pixels, whole numbers from 0 to 255" if most == 255 else "tokens, whole numbers from 0"
            raise InputError(
                f"{source.path} holds {x.dtype} from {x.min():g} to {x.max():g} and the task takes {wanted}; "
                'convert them, or as the buyer set inputs = "numbers"'
            )
    elif x.dtype == np.uint8 and x.ndim > 2:
        raise InputError(f"{source.path} holds raw pixels and the task takes floats; scale them as the buyer does")
    if recipe.inputs == "pixels":
        x = _channels_first(x)
    if x.shape[1:] != recipe.shape:
        raise InputError(f"{source.path} has samples of shape {x.shape[1:]}; reshape them to the task's {recipe.shape}")
    with np.errstate(over="ignore"):
        x = x.astype(recipe.input_dtype, order="C")
    if recipe.inputs == "pixels":
        x /= PIXEL_MAX
    return x


def _truth(source: Source, y: np.ndarray | None, recipe: Recipe, selection: RowSelection) -> np.ndarray:
    if y is None:
        raise missing_labels_error(source)
    if recipe.classifies:
        labels, codes = np.unique(y, return_inverse=True)
        truth = label_indices(labels.astype(str).tolist(), recipe.classes)[codes]
        selection.drop(truth < 0, "the class is not one of the task's")
        return truth
    if y.dtype.kind in "US":
        raise InputError(f"{source.path} has text for labels and the task predicts a number; give numbers")
    selection.drop(~np.isfinite(y), "the target is missing")
    return y.astype(np.float64)
