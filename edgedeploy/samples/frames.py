"""Image files as pictures (RGB, U8, HWC), and pictures as frames."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.framing import fitted, frames_of

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

    from edgedeploy.contracts.manifest import ImageContract, Port
    from edgedeploy.graph.core import Array
    from edgedeploy.recipe.schema import Color, Layout

# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
SUFFIXES = frozenset(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pnm .avif .jp2".split())  # noqa: SIM905


def read_frame(path: Path | str, port: Port) -> Array:
    """An image file as the U8 tensor that this input takes. It fills every row of a fixed batch."""
    if port.image is None:
        raise UsageError(
            "not-an-image-input",
            f"input '{port.name}' takes a {port.dtype} tensor, so {path} cannot be fed to it",
            f"set inputs.{port.name}.image in the recipe and build again, or pass an .npz file",
        )
    return frames_for(open_picture(Path(path)), port)


def frames_for(picture: Picture, port: Port) -> Array:
    assert port.image
    batch = port.shape[0]
    return frames_of(picture, port.image, batch if isinstance(batch, int) else batch.min if batch else 1)


def read_picture(path: Path, contract: ImageContract) -> Array:
    return fitted(open_picture(path), contract)


def open_picture(path: Path) -> Picture:
    """The file as a viewer shows it, in RGB."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=[*Image.OPEN.keys() & _FORMATS]) as file,
        ):
            if file.format == "TIFF" and file.mode == "I":
                raise ValueError("it is a TIFF of signed or 32-bit integers, in which white is not known")
            return _as_rgb(ImageOps.exif_transpose(file))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is not an image in a known format" if unknown else getattr(error, "strerror", None) or error
        raise UsageError(
            "bad-image", f"cannot read {path}: {cause}", "use a JPEG, PNG, BMP, TIFF or WebP file of 8 or 16 bits"
        ) from None


def _as_rgb(picture: Picture) -> Picture:
    from PIL import Image

    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip deep pixels to white
        deep = np.asarray(picture, np.float64)
        white = 65535 if picture.mode != "F" else 1 if deep.max() <= 1 else 255
        if not 0 <= deep.min() <= deep.max() <= white:
            raise ValueError(f"its 32-bit pixels range from {deep.min():g} to {deep.max():g}, so white is not known")
        picture = Image.fromarray(np.rint(deep / white * 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def as_pictures(frames: Array, color: Color, layout: Layout) -> Array:
    """The inverse of `arrange`."""
    frames = frames.transpose(0, 2, 3, 1) if layout == "nchw" else frames
    return frames[..., {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "gray": [0, 0, 0]}[color]]
