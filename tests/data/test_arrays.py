""".npz, IDX and folders of images."""

import gzip
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

from trainer.base.errors import InputError
from trainer.data import Examples, fit, limits, load
from trainer.data.arrays import read_arrays
from trainer.data.settings import DataSettings
from trainer.data.source import Source

PIXELS = np.arange(4 * 6 * 5, dtype=np.uint8).reshape(4, 6, 5)


def fitted(path, **settings):
    return fit(DataSettings(validation=path, **settings), path.parent)


def npz(folder, name="a.npz", **arrays):
    np.savez_compressed(folder / name, **arrays)
    return folder / name


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def images(folder, pictures):
    for name, picture in pictures.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / name)
    return folder


def test_the_three_formats_give_the_same_tensors(tmp_path, save):
    labels = np.array([0, 0, 1, 1], np.uint8)
    recipe, statistics, expected = fitted(npz(tmp_path, X=PIXELS, y=labels))
    save(idx(labels), "t-labels-idx1-ubyte")
    packed = save(gzip.compress(idx(PIXELS)), "t-images-idx3-ubyte.gz")
    folder = images(tmp_path / "digits", {f"{labels[n]}/{n}.png": PIXELS[n] for n in range(4)})
    (folder / "0/._0.png").write_bytes(b"left by a Mac")
    for path in (packed, folder):
        found = load(Source(path=path), recipe, statistics)
        np.testing.assert_array_equal(found.x, PIXELS[:, None] / np.float32(255))
        assert found.y.tolist() == [0, 0, 1, 1]
    assert expected.tensors()["x"].dtype == np.uint8
    np.testing.assert_array_equal(Examples.from_tensors(expected.tensors(), recipe).x, expected.x)


def test_images_take_the_tasks_size_and_channels(tmp_path):
    colour = np.full((8, 8, 3), 51, np.uint8)
    recipe, statistics, _ = fitted(
        images(tmp_path / "a", {"cat/1.png": colour, "Dög/1.png": colour}), image_size=(4, 4)
    )
    other = images(tmp_path / "b", {"DO\u0308G/1.png": np.full((9, 7), 51 * 257, np.uint16), "fox/1.png": colour})
    found = load(Source(path=other), recipe, statistics)
    np.testing.assert_allclose(found.x, np.full((1, 3, 4, 4), 0.2))
    assert [recipe.classes[place] for place in found.y] == ["Dög"]
    assert found.dropped == {"the class is not one of the task's": 1}


def test_numbers_are_scaled_and_rows_that_are_not_finite_dropped(tmp_path):
    path = npz(tmp_path, x=[[1.0, 5], [3, 5], [np.nan, 5], [1e300, 5]], y=[1.0, 3, 5, 7])
    _, _, examples = fitted(path, scaling="buyer")
    assert (examples.x.tolist(), examples.y.tolist()) == ([[-1, 0], [1, 0]], [-1, 1])


def test_tokens(tmp_path):
    recipe, _, examples = fitted(npz(tmp_path, x=[[1, 2, 3], [4, 5, 6]], y=["b", "a"]))
    assert (recipe.inputs, examples.x.dtype, examples.y.tolist()) == ("tokens", np.int64, [1, 0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([[{}]], object), "y": [0]}, "plain arrays"),
        ({"inputs": PIXELS}, "no array x"),
        ({"x": PIXELS}, "without labels"),
        ({"x": PIXELS, "y": [0, 1]}, "one for each of 4 rows"),
        ({"x": PIXELS / 255, "y": [0, 1, 0, 1]}, "takes pixels"),
        ({"x": PIXELS[:, :3], "y": [0, 1, 0, 1]}, "reshape"),
    ],
)
def test_arrays_that_do_not_fit(tmp_path, arrays, message):
    recipe, statistics, _ = fitted(npz(tmp_path, x=PIXELS, y=[0, 1, 0, 1]))
    with pytest.raises(InputError, match=message):
        load(Source(path=npz(tmp_path, "b.npz", **arrays)), recipe, statistics)


def test_damage(tmp_path, save):
    folder = images(tmp_path / "a", {"cat/1.png": PIXELS[0]})
    (folder / "cat/2.png").write_bytes(b"not a picture")
    with (tmp_path / "bare.npz").open("wb") as file:
        np.save(file, PIXELS)
    for path in (folder, save(idx(PIXELS)[:-1], "a.idx"), save("a,b\n", "a.npz"), tmp_path / "bare.npz"):
        with pytest.raises(InputError, match="cannot read"):
            read_arrays(Source(path=path))


def test_bombs(tmp_path, save, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2**20)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20)
    with zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (2**40, 9)})
    for path in (
        npz(tmp_path, x=np.zeros((2**20, 1))),
        tmp_path / "claims.npz",
        save(struct.pack(">HBB2I", 0, 8, 2, 2**30, 2**30), "a.idx"),
        images(tmp_path / "a", {"cat/1.png": PIXELS[0]}),
    ):
        with pytest.raises(InputError, match=r"times its size|GiB|bomb|allocate"):
            read_arrays(Source(path=path))
