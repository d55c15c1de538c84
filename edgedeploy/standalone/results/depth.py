"""A depth for each pixel, in the model's own unit."""

from typing import TYPE_CHECKING

import numpy as np

from . import Entry, Result, Rows

if TYPE_CHECKING:
    from ..crops import Crop
    from ..drawing import Canvas


class Depth(Result):
    key = "depth"
    has_places = True

    def entry(self) -> Entry:
        enlarged = self._to_picture(self.tensors["depth"]).warp_map(self.tensors["depth"])
        known = enlarged[np.isfinite(enlarged)]
        low, high = (float(f"{end(known):.6g}") if known.size else 0.0 for end in (np.min, np.max))
        return {"depth": {"min": low, "max": high, "map": enlarged}}

    @staticmethod
    def in_picture(entry: Entry, crop: "Crop") -> Entry:
        return {"depth": dict(entry["depth"], map=crop.plane_in_picture(entry["depth"]["map"]))}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        return [["depth", "{min:.4g} to {max:.4g}".format(**entry["depth"])]]

    @classmethod
    def draw(cls, canvas: "Canvas", entry: Entry) -> None:
        from PIL import Image, ImageOps

        depth = entry["depth"]
        levels = np.nan_to_num((depth["map"] - depth["min"]) / (depth["max"] - depth["min"] or 1)).clip(0, 1)
        colored = ImageOps.colorize(Image.fromarray((levels * 255).astype(np.uint8)), "navy", "yellow", "crimson")
        canvas.picture.paste(colored, mask=Image.fromarray(np.isfinite(depth["map"]).astype(np.uint8) * 215))
        super().draw(canvas, entry)
