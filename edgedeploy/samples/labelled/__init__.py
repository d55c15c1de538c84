"""Opens labelled data: COCO's JSON, YOLO's folders, a folder for each class, or masks. No picture is kept in memory."""

from __future__ import annotations

from pathlib import Path

from edgedeploy.samples.labelled import coco, masks, yolo
from edgedeploy.samples.labelled.data import SPLITS, Data, Example, bad_data, pictures_under

_LAYOUTS = "give a COCO .json, a YOLO data.yaml, a folder with a folder for each class, or one with images/ and masks/"


def _class_folders(folder: Path, pictures: list[Path]) -> Data:
    owners = [path.relative_to(folder).parts[:-1] for path in pictures]
    if not any(owners) or (folder / "images").is_dir():
        raise bad_data(folder, "its pictures have no labels", _LAYOUTS)
    if not all(owners):
        raise bad_data(pictures[owners.index(())], "it is in no class's folder", "move it into one")
    names = sorted({owner[0] for owner in owners})
    index = {name: number for number, name in enumerate(names)}
    examples = [Example(path, label=index[owner[0]]) for path, owner in zip(pictures, owners, strict=True)]
    return Data("classification", f"the class folders in {folder}", examples, names)


def _only(files: list[Path], folder: Path) -> Path:
    meant = [path for path in files if "val" in path.stem] or files
    if len(meant) > 1:
        raise bad_data(
            folder, f"it holds both {meant[0].name} and {meant[1].name}", "give --data the file that is meant"
        )
    return meant[0]


def _in_folder(folder: Path) -> Data:
    if files := yolo.settings_in(folder):
        return yolo.read_yaml(_only(files, folder))
    if found := masks.mask_folder(folder):
        return masks.read_masks(folder, found)
    files = sorted([*folder.glob("[!.]*.json"), *folder.glob("annotations/[!.]*.json")])
    if files := [path for path in files if b'"annotations"' in path.read_bytes()]:
        return coco.read_coco(_only([path for path in files if "instances" in path.stem] or files, folder))
    for part in (folder / split for name in SPLITS for split in (name, f"images/{name}")):
        if part.is_dir() and (part.name != "test" or part.with_name("train").is_dir()):  # or it is a class
            return _in_folder(part)
    pictures = pictures_under(folder)
    if any(yolo.label_file(path).is_file() for path in pictures):
        return yolo.read_folder(folder, pictures)
    if not pictures:
        raise bad_data(folder, "it holds no pictures", _LAYOUTS)
    return _class_folders(folder, pictures)


def open_data(path: Path) -> Data:
    if not path.exists():
        raise bad_data(path, "it does not exist", "check the path")
    if path.is_dir():
        data = _in_folder(path)
    elif path.suffix.lower() in (".json", *yolo.YAML_SUFFIXES):
        data = coco.read_coco(path) if path.suffix.lower() == ".json" else yolo.read_yaml(path)
    else:
        raise bad_data(path, "it is no layout of labels that is known", _LAYOUTS)
    if not data.examples:
        raise bad_data(path, "it names no pictures", _LAYOUTS)
    if data.kind == "detection" and not any(example.things for example in data.examples):
        raise bad_data(path, "none of its pictures has a box", "give data with objects in it")
    return data
