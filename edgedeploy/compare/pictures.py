"""The samples as pictures, with what each build finds in them."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.samples.frames import as_pictures
from edgedeploy.standalone.results import Entry, annotated, rows_of
from edgedeploy.standalone.transform import stretch
from edgedeploy.tasks.decoder import Decoder

LONGEST_SIDE = 480  # pixels, as stored in the page
_SHOWN_ROWS = 3


@dataclass(frozen=True)
class Findings:
    lines: Sequence[str]
    uri: str | None


def drawn(picture: Image.Image, entry: Entry) -> str:
    """As a data URI."""
    image, file = annotated(picture, entry, LONGEST_SIDE), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(file, "jpeg", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _guessed_pixels(array: Array) -> Array | None:
    """A preprocessed tensor, stretched to the range of a byte. Its channel order is anyone's guess."""
    if array.ndim != 4 or not array.size or not np.isfinite(array).all():
        return None
    planes = np.moveaxis(array[0], 0, -1) if array.shape[1] in (1, 3) else array[0]
    if planes.shape[-1] not in (1, 3):
        return None
    shifted = planes.astype("float64") - planes.min()
    return np.broadcast_to(shifted * 255 / (shifted.max() or 1), (*planes.shape[:2], 3))


def picture_of(feed: Tensors, inputs: Sequence[Port]) -> Image.Image | None:
    """The first row of the first input that is an image, or looks like one."""
    for port in sorted(inputs, key=lambda port: port.image is None):
        array, image = feed[port.name], port.image
        pixels = as_pictures(array[:1], image.color, image.layout)[0] if image else _guessed_pixels(array)
        if pixels is not None:
            return ImageOps.contain(Image.fromarray(np.ascontiguousarray(pixels, "uint8")), (LONGEST_SIDE,) * 2)
    return None


def findings(decoder: Decoder, outputs: Tensors, picture: Image.Image | None) -> Findings:
    """The lines count in the frame's own pixels."""
    least = decoder.task.confident_from
    lines = [" ".join(row) for row in rows_of(decoder.results(outputs, least)[0].entry())] or ["nothing"]
    lines[_SHOWN_ROWS:] = [f"and {len(lines) - _SHOWN_ROWS} more"] if lines[_SHOWN_ROWS:] else []
    if picture is None:
        return Findings(lines, None)
    shown = decoder.results(outputs, least, stretch(picture.size, decoder.whole_frame.size))[0]
    return Findings(lines, drawn(picture, shown.entry()))
