"""COCO's JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from edgedeploy.samples.frames import open_picture
from edgedeploy.samples.labelled.data import Data, Example, Thing, bad_data, read_text
from edgedeploy.samples.labelled.paths import absolute, find
from edgedeploy.samples.labelled.splits import role_of
from edgedeploy.support.folders import walk

Id = int | float | str


class _Image(BaseModel):
    id: Id
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Annotation(BaseModel):
    image_id: Id
    category_id: Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool | None = False


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: Id
    name: str
    supercategory: str | None = None


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _key(given: Id) -> str:
    """7, 7.0 and "7" are one id."""
    return str(given).removesuffix(".0")


def _read(path: Path) -> _File:
    try:
        return _File.model_validate(json.loads(read_text(path)))
    except json.JSONDecodeError as error:
        raise bad_data(f"{path}:{error.lineno}", f"it is not JSON: {error.msg} at column {error.colno}") from None
    except RecursionError:
        raise bad_data(path, "it is nested too deeply") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
        hint = "COCO's format has images, categories, and annotations with a bbox of [x, y, width, height]"
        raise bad_data(path, f"{place}: {first['msg'].lower()}" if place else "it is no mapping", hint) from None
    except ValueError:
        raise bad_data(path, "it has a number with thousands of digits") from None


def _pictures(labels: Path, names: Sequence[str]) -> list[Path]:
    """Each `file_name` starts in the folder of the pictures, and the format does not say where that is."""
    here, split, role = absolute(labels).parent, labels.stem.rpartition("_")[2], role_of(labels.stem)
    root = here.parent if here.name.lower() in ("annotations", "labels") else here
    folders = [each for each, _ in walk(root) if names and find(each, names[0])] or [here]
    named = [each for each in folders if each == here or each.name == split]
    folders = named or [each for each in folders if role and role_of(str(each.relative_to(root))) == role] or folders
    if folders[1:] and here not in folders and not Path(names[0]).is_absolute():
        cause = f"its pictures could be in {folders[0]} or in {folders[1]}"
        raise bad_data(labels, cause, "put it in the folder of its pictures")
    folder = here if here in folders else folders[0]
    paths = [find(folder, name) for name in names]
    if None in paths:
        hint = f"write each file_name relative to one folder of pictures, in {root} or below it"
        raise bad_data(labels, f"the picture '{names[paths.index(None)]}' is not in {folder}", hint)
    return list(filter(None, paths))


def read_coco(path: Path) -> Data:
    file = _read(path)
    used, parents = (
        {_key(each.category_id) for each in file.annotations},
        {each.supercategory for each in file.categories},
    )
    categories = sorted(file.categories, key=lambda each: (len(_key(each.id)), _key(each.id)))
    if categories[1:] and categories[0].name in parents and _key(categories[0].id) not in used:
        del categories[0]  # Roboflow's export starts with a class that only groups the others
    labels = {_key(each.id): index for index, each in enumerate(categories)}
    if len(labels) < len(categories):
        raise bad_data(path, "two categories have the same id")
    on_image: dict[str, list[_Annotation]] = {_key(each.id): [] for each in file.images}
    if len(on_image) < len(file.images):
        raise bad_data(path, "two images have the same id")
    for index, each in enumerate(file.annotations):
        if _key(each.image_id) not in on_image:
            raise bad_data(path, f"annotations[{index}] is on image {each.image_id}, which is not listed")
        if _key(each.category_id) not in labels:
            raise bad_data(path, f"annotations[{index}] has category {each.category_id}, which is not listed")
        if min(each.bbox[2:]) < 0:
            raise bad_data(path, f"annotations[{index}] has a negative width or height")
        on_image[_key(each.image_id)].append(each)
    if file.annotations and max(max(each.bbox) for each in file.annotations) <= 1:
        raise bad_data(path, "its boxes are normalised", "give them in pixels, as COCO's format has them")
    examples = []
    for image, picture in zip(file.images, _pictures(path, [each.file_name for each in file.images]), strict=True):
        things = []
        stated = (image.width or 0, image.height or 0)
        across, down = stated if min(stated) > 0 else open_picture(picture).size
        for each in on_image[_key(image.id)]:
            x, y, width, height = each.bbox
            box = (x / across, y / down, (x + width) / across, (y + height) / down)
            things.append(Thing(labels[_key(each.category_id)], box, bool(each.iscrowd)))
        examples.append(Example(picture, things, size=(across, down)))
    names, split = [each.name for each in categories], role_of(path.stem) or ""
    return Data("detection", f"COCO's boxes in {path}", examples, names, split)
