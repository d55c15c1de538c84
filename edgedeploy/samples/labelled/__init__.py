"""Opens labelled data: COCO, YOLO, Pascal VOC, a folder for each class, or masks. No picture is kept in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgedeploy.samples.frames import require_known_formats
from edgedeploy.samples.labelled import coco, masks, splits, voc, yolo
from edgedeploy.samples.labelled.classes import class_list, folders_around
from edgedeploy.samples.labelled.data import Data, Example, bad_data
from edgedeploy.samples.labelled.paths import absolute, files_in, find, forget, images_around, pictures_under

_LAYOUTS = (
    "give a COCO .json, a YOLO data.yaml, a Pascal VOC folder, a folder with a folder for each class, "
    "or one with images/ and masks/"
)


def _class_folders(folder: Path, pictures: Sequence[Path]) -> Data:
    owners = [path.relative_to(folder).parts[:-1] for path in pictures]
    if not any(owners) or find(folder, "images") or find(folder, "JPEGImages"):
        raise bad_data(folder, "its pictures have no labels", _LAYOUTS)
    if not all(owners):
        raise bad_data(pictures[owners.index(())], "it is in no class's folder", "move it into one")
    names = sorted({owner[0] for owner in owners})
    index = {name: number for number, name in enumerate(names)}
    examples = [Example(path, label=index[owner[0]]) for path, owner in zip(pictures, owners, strict=True)]
    if all(map(str.isdecimal, names)) and (listed := class_list(folders_around(folder), pictures)):
        if (last := max(map(int, names))) >= len(listed):
            raise bad_data(folder, f"it has the class {last}, and its list of names goes from 0 to {len(listed) - 1}")
        names = [listed[int(name)] for name in names]
    return Data("classification", f"the class folders in {folder}", examples, names)


def _labelled(folder: Path, pictures: Sequence[Path], lists: Sequence[Path]) -> Data:
    """Where a set was converted, both forms are there. XML is then preferred, since it names its classes."""
    if not pictures:
        raise bad_data(lists[0], "it names no pictures", "list the pictures to score in it")
    with_text, with_xml = ({*filter(label_file, pictures)} for label_file in (yolo.label_file, voc.label_file))
    if with_text - with_xml and with_xml - with_text:
        cause = f"{min(with_text - with_xml)} has only a .txt, and {min(with_xml - with_text)} only an .xml"
        raise bad_data(folder, cause, "save all the labels in one format")
    if with_text > with_xml:
        data = yolo.read_folder(folder, pictures)
    elif with_xml:
        data = voc.read_voc(folder, pictures, are_listed=bool(lists))
    elif masks.are_beside(pictures):
        data = masks.read_masks(folder, pictures)
    else:
        data = _class_folders(folder, pictures)
    return replace(data, split=" and ".join(dict.fromkeys(path.stem for path in lists)))


def _own_pictures(folder: Path, pictures: list[Path]) -> list[Path]:
    """Beside images/ there may be masks, plots and previews. They have no labels of their own."""
    top = absolute(folder)
    inside = {path for path in pictures if (images := images_around(path.parent)) and top in images.parents}
    if not any(yolo.label_file(path) or voc.label_file(path) for path in inside) and not masks.are_beside(inside):
        return pictures
    return [path for path in pictures if path in inside or yolo.label_file(path) or voc.label_file(path)]


def _in_folder(folder: Path) -> Data:
    if files := yolo.settings_in(folder):
        return yolo.read_yaml(splits.choose(files, folder) if files[1:] else files[0])
    files = [path for each in (folder, find(folder, "annotations")) if each for path in files_in(each, ".json")]
    pictures = _own_pictures(folder, pictures_under(folder))
    files = [] if files and masks.are_beside(pictures) else files
    if files := [path for path in files if b'"annotations"' in path.read_bytes()]:
        files = [path for path in files if "instances" in path.stem] or files
        return coco.read_coco(splits.choose(files, folder))
    if not pictures:
        raise bad_data(folder, "it holds no pictures", _LAYOUTS)
    if part := splits.split_folder(folder, pictures):
        data = _in_folder(part)
        return replace(data, split=data.split or part.name)
    return _labelled(folder, *splits.by_lists(folder, pictures))


def _read(path: Path) -> Data:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _in_folder(path)
    if suffix == ".json":
        return coco.read_coco(path)
    if suffix in yolo.YAML_SUFFIXES:
        return yolo.read_yaml(path)
    if suffix == ".txt":
        root = splits.root_of(path)
        return _labelled(root, splits.listed_in(path, _own_pictures(root, pictures_under(root))), [path])
    raise bad_data(path, "it is no layout of labels that is known", _LAYOUTS)


def open_data(path: Path) -> Data:
    if not path.exists():
        raise bad_data(path, "it does not exist", "check the path")
    try:
        data = _read(path)
    finally:
        forget()
    if not data.examples:
        raise bad_data(path, "it names no pictures", _LAYOUTS)
    if data.kind == "detection" and not any(
        not each.is_ignored for example in data.examples for each in example.things
    ):
        raise bad_data(path, "none of its pictures has a box", "give data with objects in it")
    require_known_formats([example.path for example in data.examples])
    return data
