import gzip
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from PIL import Image

from trainer.data.fingerprints import fingerprints
from trainer.data.recipe import Recipe
from trainer.data.source import Source

PLAIN = "seen,age,weight,ward\n2024-03-01,63,80.1,North\n2024-03-02,41,,South\n"
STORED = [10515790613525724343, 14701087594776267481]  # privacy.json holds such values, so they must never change


def of(path, recipe=None):
    return fingerprints(Source(path=path), recipe).tolist()


def test_a_table_is_the_same_however_it_is_saved(tmp_path):
    (tmp_path / "plain.csv").write_text(PLAIN)
    shuffled = "Station;kg;years;day\r\nsouth;NA;41,0;2024-03-02\r\nNorth;80,1;63,0;2024-03-01\r\n"
    (tmp_path / "other.csv.gz").write_bytes(gzip.compress(shuffled.encode("utf-16")))
    columns = {"seen": [datetime(2024, 3, 1), datetime(2024, 3, 2)], "age": [63, 41], "ward": ["North", "South"]}
    columns["weight"] = pa.array([80.1, None], pa.float32())
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "typed.parquet")
    assert of(tmp_path / "plain.csv") == of(tmp_path / "other.csv.gz") == of(tmp_path / "typed.parquet")
    assert of(tmp_path / "plain.csv") == STORED


def test_a_changed_cell_changes_one_row_unless_the_recipe_ignores_it(tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN)
    (tmp_path / "b.csv").write_text(PLAIN.replace("North", "East"))
    assert len(set(of(tmp_path / "a.csv")) & set(of(tmp_path / "b.csv"))) == 1
    recipe = Recipe(target="weight", numbers=["Age"])
    assert of(tmp_path / "a.csv", recipe) == of(tmp_path / "b.csv", recipe)


def test_rows_of_small_whole_numbers_do_not_collide(tmp_path):
    (tmp_path / "grid.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a in range(300) for b in range(a + 1)))
    assert len(of(tmp_path / "grid.csv")) == 300 * 301 // 2


def test_samples_and_images_are_known_without_their_order_type_or_label(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(4, 20, 20), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(4))
    np.savez_compressed(tmp_path / "b.npz", x=x[::-1].astype(float).reshape(4, -1), y=np.zeros(4))
    assert of(tmp_path / "a.npz") == of(tmp_path / "b.npz") and len(of(tmp_path / "a.npz")) == 4
    for folder, name in (("c", "cat/{}.png"), ("d", "dog/copy-{}.bmp")):
        for number, image in enumerate(x):
            (path := tmp_path / folder / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    assert of(tmp_path / "c") == of(tmp_path / "d") and len(of(tmp_path / "c")) == 4
