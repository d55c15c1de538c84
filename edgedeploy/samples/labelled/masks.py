"""A folder of pictures, and one of masks in which each pixel holds its class's number."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy.samples.frames import open_picture
from edgedeploy.samples.labelled.data import SPLITS, Data, Example, bad_data, pictures_under
from edgedeploy.standalone.pictures import opened

IGNORED = 255
_FOLDERS = ("masks", "annotations", "labels")
_NUMBERS = "save each mask as a grey or palette PNG whose pixels are the classes' numbers"


def mask_folder(folder: Path) -> Path | None:
    return next(
        (folder / name for name in _FOLDERS if (folder / name).is_dir() and pictures_under(folder / name)), None
    )


def read_masks(folder: Path, masks: Path) -> Data:
    images = folder / "images"
    if not images.is_dir():
        raise bad_data(folder, f"it has {masks.name}/ and no images/", "put the pictures in images/")
    split = next((name for name in SPLITS if (images / name).is_dir() and (masks / name).is_dir()), "")
    by_stem = {path.relative_to(masks).with_suffix(""): path for path in pictures_under(masks / split)}
    examples = []
    for picture in pictures_under(images / split):
        stem = picture.relative_to(images).with_suffix("")
        mask = by_stem.get(stem) or by_stem.get(stem.with_name(f"{stem.name}_mask"))
        if mask is None:
            raise bad_data(picture, "it has no mask", f"add {masks / stem}.png")
        if mask.suffix.lower() in (".jpg", ".jpeg"):
            raise bad_data(mask, "JPEG blurs the classes' numbers", _NUMBERS)
        examples.append(Example(picture, mask=mask))
    return Data("segmentation", f"the masks in {masks / split}", examples)


def read_mask(path: Path) -> Array:
    pixels = np.asarray(open_picture(path, opened))
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise bad_data(path, "its classes are colours", _NUMBERS)
    return (pixels[..., 0] if pixels.ndim == 3 else pixels).astype("int64")


def are_black_and_white(paths: Iterable[Path]) -> bool:
    """Then white is the one class, and not what is to be ignored."""
    return all(np.isin(read_mask(path), (0, IGNORED)).all() for path in paths)
