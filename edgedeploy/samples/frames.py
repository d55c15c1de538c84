"""Image files as pictures (RGB, U8, HWC), and pictures as frames."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.standalone.pictures import SUFFIXES as SUFFIXES
from edgedeploy.standalone.pictures import UNREAD_SUFFIXES, as_shown
from edgedeploy.standalone.transform import fitted, frames_of
from edgedeploy.support.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

    from edgedeploy.contracts.manifest import ImageContract, Port
    from edgedeploy.graph.core import Array
    from edgedeploy.recipe.schema import Color, Layout


def read_frame(path: Path | str, port: Port) -> Array:
    """An image file as the U8 tensor that this input takes. It fills every row of a fixed batch."""
    if port.image is None:
        raise UsageError(
            "not-an-image-input",
            f"input '{port.name}' takes a {port.dtype} tensor, so {path} cannot be fed to it",
            f"set inputs.{port.name}.image in the recipe and build again, or pass an .npz file",
        )
    return frames_for(open_picture(Path(path)), port)


def least_rows(port: Port) -> int:
    batch = port.shape[0]
    return batch if isinstance(batch, int) else batch.min if batch else 1


def frames_for(picture: Picture, port: Port) -> Array:
    assert port.image
    return frames_of(picture, port.image, least_rows(port))


def read_picture(path: Path, contract: ImageContract) -> Array:
    return fitted(open_picture(path), contract)


def _unread_format(path: Path) -> str | None:
    """Phones and chat programs also save HEIC under the name of a JPEG."""
    if path.suffix.lower() in UNREAD_SUFFIXES:
        return path.suffix[1:].upper()
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(12)[4:] in (b"ftypheic", b"ftypheix"):
            return "HEIC"
    return None


def require_known_formats(paths: Sequence[Path]) -> None:
    if unread := [(path, kind) for path in paths if (kind := _unread_format(path))]:
        (path, kind), more = unread[0], f" (and {len(unread) - 1:,} more)" if unread[1:] else ""
        tool = "heif-convert, or on macOS `sips -s format jpeg`" if kind.startswith("H") else "ImageMagick"
        hint = f"save each as a JPEG or PNG of the same name in the same folder, for example with {tool}"
        raise UsageError("bad-image", f"cannot read {path}{more}: edgedeploy does not decode {kind} pictures", hint)


def open_picture(path: Path, read: Callable[[Path], Picture] = as_shown) -> Picture:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            return read(path)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        if unknown := isinstance(error, UnidentifiedImageError):
            require_known_formats([path])
        cause = "it is not an image in a known format" if unknown else getattr(error, "strerror", None) or error
        raise UsageError(
            "bad-image", f"cannot read {path}: {cause}", "use a JPEG, PNG, BMP, TIFF or WebP file of 8 or 16 bits"
        ) from None


def as_pictures(frames: Array, color: Color, layout: Layout) -> Array:
    """The inverse of `arrange`."""
    frames = frames.transpose(0, 2, 3, 1) if layout == "nchw" else frames
    return frames[..., {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "gray": [0, 0, 0]}[color]]
