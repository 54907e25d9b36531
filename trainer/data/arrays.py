"""Reading .npz and IDX files and folders of images."""

import gzip
import math
import re
import struct
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.base.errors import InputError
from trainer.data import limits
from trainer.data.options import spell_option
from trainer.data.source import Source

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
READ_ERRORS = (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)


@dataclass(frozen=True)
class Arrays:
    """The inputs `x` of a file that is not a table, one sample per row, and its labels `y` if it has any."""

    x: np.ndarray
    y: np.ndarray | None
    names: list[str] | None = None  # the image files' paths within their folder


def read_arrays(source: Source, shape: tuple[int, ...] = ()) -> Arrays:
    """Read an .npz file, an IDX file with its labels, or a folder of images.

    Images are resized to `shape`: (channels, height, width) or (height, width). If it is empty, they take the size of
    the first image.
    """
    path = source.path
    if source.where or source.since or source.until:
        raise InputError(f"where, since and until choose rows of a table, which {path} is not; remove them")
    if not path.exists():
        raise InputError(f"there is no {path}; check the path")
    if path.is_dir():
        return _read_images(path, shape)
    if path.suffix.lower() == ".npz":
        x, y = _read_npz(path)
    else:
        beside = path.with_name(re.sub(r"images(.)idx\d", r"labels\1idx1", path.name).removesuffix(".gz"))
        found = [file for file in (beside, Path(f"{beside}.gz")) if "images" in path.name and file.exists()]
        labels = source.labels or next((file for file in found if "labels" in file.name), None)
        x, y = _read_idx(path), _read_idx(labels) if labels else None
    if x.ndim < 2 or x.dtype.kind not in "fiub" or not x.size:
        raise InputError(f"{path}: the inputs are {x.dtype} of shape {x.shape}; give numbers, one sample per row")
    limits.check_values(path, x.size)
    if y is not None:
        if y.shape not in ((len(x),), (len(x), 1)) or y.dtype.kind not in "fiubUS":
            raise InputError(f"{path}: the labels are {y.dtype} of shape {y.shape}; give one for each of {len(x)} rows")
        y = y.reshape(-1)
    return Arrays(x, y)


def missing_labels_error(source: Source) -> InputError:
    """Build the error for a file that lacks labels, with the fix that suits its format."""
    if source.path.is_dir():
        return InputError(f"{source.path} has no folders of images; put each class's images in a folder of its name")
    cure = "save them as y" if source.path.suffix.lower() == ".npz" else f"set {spell_option('labels', 'FILE')}"
    return InputError(f"{source.path} comes without labels; {cure}")


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        limits.check_archive(path)
        with np.load(path, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive.files}
            if "x" not in names:
                raise InputError(f"{path} has no array x; save it with numpy.savez(file, x=inputs, y=labels)")
            return np.asarray(archive[names["x"]]), np.asarray(archive[names["y"]]) if "y" in names else None
    except READ_ERRORS as error:
        raise InputError(f"cannot read {path} ({error}); save plain arrays with numpy.savez") from None


def _read_idx(path: Path) -> np.ndarray:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in IDX_TYPES:
                raise ValueError("its header is not IDX")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(IDX_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            limits.check_unpacked(path, size)
            content = file.read(size + 1)
            if len(content) != size:
                raise ValueError("its length differs from its header's")
            return np.frombuffer(content, dtype).reshape(shape)
    except READ_ERRORS as error:
        raise InputError(f"cannot read {path} ({error}); check the path, or get a complete copy") from None


def _read_images(folder: Path, shape: tuple[int, ...]) -> Arrays:
    found = (file.relative_to(folder) for pattern in ("*", "*/**/*") for file in folder.glob(pattern))
    files = sorted(
        file
        for file in found
        if file.suffix.lower() in IMAGE_SUFFIXES and not any(part.startswith((".", "__MACOSX")) for part in file.parts)
    )
    if not files:
        raise InputError(
            f"{folder} holds no images; name a data file, or a folder with one subfolder of images per class"
        )
    if len(shape) != 3 or shape[0] not in (1, 3):
        first = [_read_image(folder / file, None) for file in files[:: -(-len(files) // 20)]]
        shape = (max(len(image) for image in first), *(shape[-2:] if len(shape) == 2 else first[0].shape[1:]))
    limits.check_values(folder, len(files) * math.prod(shape))
    x = np.empty((len(files), *shape), np.uint8)
    for row, file in enumerate(files):
        x[row] = _read_image(folder / file, shape)
    classes = [file.parts[0] if len(file.parts) > 1 else "" for file in files]
    return Arrays(x, np.array(classes) if any(classes) else None, [file.as_posix() for file in files])


def _read_image(path: Path, shape: tuple[int, ...] | None) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            file = Image.open(path, formats=IMAGE_FORMATS)
        with file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would clip it at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode in ("I", "F"):
                raise ValueError("it has 32 bits per pixel")
            grey = shape[0] == 1 if shape else Image.getmodebase(image.mode) == "L"
            image = image.convert("L" if grey else "RGB")
            if shape:
                image = image.resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    except (*READ_ERRORS, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"cannot read the image {path} ({error}); remove it or save it again") from None
