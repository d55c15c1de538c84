"""A data set's own list of class names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from edgedeploy.recognition.labels import read_labels
from edgedeploy.samples.labelled.data import bad_data, read_text
from edgedeploy.samples.labelled.paths import PICTURE_FOLDERS, absolute, files_in, folded
from edgedeploy.samples.labelled.splits import role_of

_NAME = re.compile(
    r"(.*[\W_])?(class(es)?|labels?|categories|names)([\W_]?(names|map|list))?\.(pb)?txt|.*\.(names|labels)"
)


def folders_around(folder: Path) -> Iterator[Path]:
    """It, and those above it as far as the data set's own: images/val, images, and the one that holds that."""
    for each in (absolute(folder), *absolute(folder).parents):
        yield each
        if each.name.lower() not in PICTURE_FOLDERS and not role_of(each.name):
            return


def class_list(folders: Iterable[Path], pictures: Sequence[Path]) -> list[str]:
    """From the first of the folders that has one. A file with a picture's stem holds that picture's labels."""
    stems = {folded(path.stem) for path in pictures}
    for folder in folders:
        files = [path for path in files_in(folder, "txt", ".names", ".labels") if _NAME.fullmatch(path.name.lower())]
        files = [path for path in files if folded(path.stem) not in stems and not role_of(path.stem)]
        found = {tuple(read_labels(read_text(path), str(path))): path.name for path in files}
        if () in found:
            raise bad_data(folder / found[()], "it is empty", "write the classes' names into it, or remove it")
        if len(found) > 1:
            cause = f"{' and '.join(found.values())} name the classes differently"
            raise bad_data(folder, cause, "keep only the one that the labels follow")
        if found:
            return list(*found)
    return []
