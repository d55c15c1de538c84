"""Pascal VOC: an XML file for each picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn
from xml.etree import ElementTree

from edgedeploy.samples.frames import open_picture
from edgedeploy.samples.labelled.data import Data, Example, Thing, bad_data, require_label_files
from edgedeploy.samples.labelled.paths import files_in, folded, label_folders, twin
from edgedeploy.support.progress import logger

_FOLDERS = ("Annotations", "annotations/xmls", "labels", "xmls")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_OBJECT = "give each <object> a <name>, and a <bndbox> with <xmin>, <ymin>, <xmax> and <ymax> in pixels"


class _NoEntities(ElementTree.TreeBuilder):
    def doctype(self, *declaration: object) -> NoReturn:
        raise ValueError("it has a DOCTYPE, whose entities could unfold without limit")


def label_file(picture: Path) -> Path | None:
    return twin(picture, label_folders(picture.parent, _FOLDERS), ".xml")


def _parsed(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path, ElementTree.XMLParser(target=_NoEntities())).getroot()
    except ElementTree.ParseError as error:
        raise bad_data(f"{path}:{error.position[0]}", f"it is not XML: {str(error).partition(': line')[0]}") from None
    except (ValueError, LookupError, OSError) as error:
        raise bad_data(path, str(error), "save it as plain XML in UTF-8, with no DOCTYPE") from None
    for each in root.iter():
        each.tag = each.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise bad_data(path, f"it starts with <{root.tag}>, and Pascal VOC's files with <annotation>")
    return root


def _text(element: ElementTree.Element, key: str) -> str:
    return " ".join(element.findtext(key, "").split())


def _number(element: ElementTree.Element, key: str, place: Path | str) -> float:
    try:
        if math.isfinite(number := float(_text(element, key))):
            return number
    except ValueError:
        pass
    raise bad_data(place, f"its {key} is {_text(element, key)[:40]!r}, which is no number", _OBJECT)


def _example(picture: Path, file: Path, classes: dict[str, int]) -> Example:
    root, things = _parsed(file), []
    stated = [_number(root, key, file) if _text(root, key) else 0 for key in ("size/width", "size/height")]
    width, height = stated if min(stated) > 0 else open_picture(picture).size  # labelImg writes 0 for some files
    for number, each in enumerate(root.iter("object"), 1):
        place, name, difficult = f"{file}, object {number}", _text(each, "name"), _text(each, "difficult").lower()
        left, top, right, bottom = (_number(each, f"bndbox/{key}", place) for key in _CORNERS)
        if not name:
            raise bad_data(place, "it has no name", _OBJECT)
        if right < left or bottom < top:
            raise bad_data(place, "its box ends before it starts", _OBJECT)
        if max(right, bottom) <= 1 and (right % 1 or bottom % 1):
            raise bad_data(place, "its box is normalised", _OBJECT)
        if left > width or top > height:
            raise bad_data(place, f"its box lies outside the picture of {width:g}x{height:g}", _OBJECT)
        if difficult not in _FLAGS:
            raise bad_data(place, f"its difficult is {difficult[:40]!r}", "write 0 or 1")
        box = (max(left / width, 0), max(top / height, 0), min(right / width, 1), min(bottom / height, 1))
        things.append(Thing(classes.setdefault(name, len(classes)), box, is_difficult=_FLAGS[difficult]))
    return Example(picture, things, size=(width, height))


def read_voc(folder: Path, pictures: Sequence[Path], *, are_listed: bool) -> Data:
    """labelImg writes no file for a picture with nothing in it."""
    files, stems = list(map(label_file, pictures)), {folded(path.stem) for path in pictures}
    folders = dict.fromkeys(file.parent for file in files if file)
    spare = [path for each in folders for path in files_in(each, ".xml") if folded(path.stem) not in stems]
    if spare and None in files:
        bare = pictures[files.index(None)]
        cause = "it has no XML file" + ("" if are_listed else f", and {spare[0]} has no picture")
        raise bad_data(bare, cause, f"name its file {bare.stem}.xml; one with just <annotation/> has no objects")
    if spare and not are_listed:
        logger.warning("warning: %d XML files have no picture, such as %s", len(spare), spare[0])
    require_label_files(folder, pictures, files)
    classes: dict[str, int] = {}
    examples = [
        _example(each, file, classes) if file else Example(each) for each, file in zip(pictures, files, strict=True)
    ]
    return Data("detection", f"Pascal VOC's boxes in {folder}", examples, list(classes), are_numbered=False)
