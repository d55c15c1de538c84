"""What can be wrong with a model's files, whatever their format."""

from __future__ import annotations

import re
from pathlib import Path

from edgedeploy.support.errors import UsageError

AGAIN = "download, copy or export the model again"

# The start of what a failed download leaves -> the error's code, what the file is, and the next step.
STAND_INS: dict[bytes, tuple[str, str, str]] = {
    rb"version https://git-lfs": (
        "lfs-pointer",
        "a Git LFS pointer, not the model itself",
        "run `git lfs pull` in its repository, or download the file by its raw link",
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype html|html|head|body)": (
        "html-page",
        "an HTML page, not a model",
        "the link led to a web page: download the file by its raw or direct link",
    ),
}


def damaged(name: str, cause: str) -> UsageError:
    return UsageError("damaged-model", f"{name} is truncated or damaged: {cause}", AGAIN)


def refuse_stand_in(name: str, start: bytes) -> None:
    """Refuses what a failed download leaves in place of a file of weights."""
    for pattern, (code, what, hint) in STAND_INS.items():
        if re.match(pattern, start, re.DOTALL):
            raise UsageError(code, f"{name} is {what}", hint)


def refuse_stand_in_file(name: str, file: Path) -> None:
    with file.open("rb") as content:
        refuse_stand_in(name, content.read(1024))


def external_file(model: Path, location: str) -> Path:
    """The file that a model's external data names. It must lie in the model's folder."""
    parts = location.replace("\\", "/").split("/")
    if "\0" not in location and parts[0] and ":" not in parts[0]:
        file = model.parent.joinpath(*parts).resolve()
        # A download cache links both the model and its data into one other folder.
        linked = ".." not in parts and file.parent == model.resolve().parent
        if linked or file.is_relative_to(model.parent.resolve()):
            return file
    raise UsageError(
        "unsafe-external-data",
        f"{model.name} keeps weights in {location!r}, which is outside the model's folder",
        "if you trust the model, save it again with its data beside it: "
        'onnx.save(model, "model.onnx", save_as_external_data=True)',
    )
