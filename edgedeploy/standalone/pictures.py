"""Reads an image file as a viewer shows it."""

from pathlib import Path
from typing import IO, List, Sequence, Union

import numpy as np
from PIL import Image, ImageOps

# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .jp2 .j2k".split()  # noqa: SIM905
)
# Pictures that are not read. HEIC's decoders are under copyleft licences, and a raw file has no one look.
UNREAD_SUFFIXES = frozenset(
    ".heic .heif .hif .jxl .tga .exr .dcm .dng .cr2 .cr3 .nef .arw .orf .rw2 .raf .pef .srw".split()  # noqa: SIM905
)


def without_originals(paths: Sequence[Path]) -> List[Path]:
    """A picture that is not read is left out only where a converted copy lies beside it."""
    copies = {path.with_suffix("") for path in paths if path.suffix.lower() in SUFFIXES}
    return [path for path in paths if path.suffix.lower() not in UNREAD_SUFFIXES or path.with_suffix("") not in copies]


def opened(path: Union[Path, IO[bytes]]) -> Image.Image:
    """Upright, and in the file's own mode."""
    Image.init()
    with Image.open(path, formats=[*Image.OPEN.keys() & _FORMATS]) as file:
        if file.format == "TIFF" and file.mode == "I":
            raise ValueError("it is a TIFF of signed or 32-bit integers, in which white is not known")
        return ImageOps.exif_transpose(file)


def as_shown(path: Union[Path, IO[bytes]]) -> Image.Image:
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
