"""Reads an image file as a viewer shows it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
SUFFIXES = frozenset(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pnm .avif .jp2".split())  # noqa: SIM905
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})


def opened(path: Path) -> Image.Image:
    """Upright, and in the file's own mode."""
    Image.init()
    with Image.open(path, formats=[*Image.OPEN.keys() & _FORMATS]) as file:
        if file.format == "TIFF" and file.mode == "I":
            raise ValueError("it is a TIFF of signed or 32-bit integers, in which white is not known")
        return ImageOps.exif_transpose(file)


def as_shown(path: Path) -> Image.Image:
    """In RGB, with white behind what is transparent."""
    picture = opened(path)
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip deep pixels to white
        deep = np.asarray(picture, np.float64)
        white = 65535 if picture.mode != "F" else 1 if deep.max() <= 1 else 255
        if not 0 <= deep.min() <= deep.max() <= white:
            raise ValueError(f"its 32-bit pixels range from {deep.min():g} to {deep.max():g}, so white is not known")
        picture = Image.fromarray(np.rint(deep / white * 255).astype(np.uint8))
    if picture.mode in ("LA", "PA", "RGBA") or "transparency" in picture.info:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
