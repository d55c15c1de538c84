"""A folder of pictures, and one of masks in which each pixel holds its class's number."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from edgedeploy.graph.core import Array
from edgedeploy.samples.frames import open_picture
from edgedeploy.samples.labelled.classes import class_list, folders_around
from edgedeploy.samples.labelled.data import Data, Example, bad_data
from edgedeploy.samples.labelled.paths import files_in, mirrors, twin
from edgedeploy.standalone.pictures import SUFFIXES, opened

IGNORED = 255
_FOLDERS = ("masks", "annotations", "labels")
_ENDINGS = [tail + suffix for suffix in (".png", *sorted(SUFFIXES)) for tail in ("", "_mask")]
_NUMBERS = "save each mask as a grey or palette PNG whose pixels are the classes' numbers"


def are_beside(pictures: Iterable[Path]) -> bool:
    folders = (each for folder in {path.parent for path in pictures} for each in mirrors(folder, _FOLDERS))
    return any(files_in(each, *SUFFIXES) for each in folders)


def read_masks(folder: Path, pictures: Sequence[Path]) -> Data:
    examples = []
    for picture in pictures:
        if (mask := twin(picture, mirrors(picture.parent, _FOLDERS), *_ENDINGS)) is None:
            raise bad_data(picture, "it has no mask", f"add {picture.stem}.png to the masks, in the matching folder")
        if mask.suffix.lower() in (".jpg", ".jpeg"):
            raise bad_data(mask, "JPEG blurs the classes' numbers", _NUMBERS)
        examples.append(Example(picture, mask=mask))
    masks = Path(os.path.commonpath([each.mask.parent for each in examples if each.mask]))
    return Data(
        "segmentation", f"the masks in {masks}", examples, class_list([masks, *folders_around(folder)], pictures)
    )


def read_mask(path: Path) -> Array:
    pixels = np.asarray(open_picture(path, opened))
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise bad_data(path, "its classes are colours", _NUMBERS)
    return (pixels[..., 0] if pixels.ndim == 3 else pixels).astype("int64")


def are_black_and_white(paths: Iterable[Path]) -> bool:
    """Then white is the one class, and not what is to be ignored."""
    return all(np.isin(read_mask(path), (0, IGNORED)).all() for path in paths)
