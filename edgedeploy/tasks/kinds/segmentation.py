"""A class for each pixel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from edgedeploy.tasks.task import Agreement, Source, Task, columns_of

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Value
    from edgedeploy.standalone.results.segmentation import Segmentation as Mask
    from edgedeploy.tasks.outputs import Outputs

SMALL_CLASS = 32  # pixels; a class with fewer, and with under 1% of them all, is only the noise of a boundary


class Segmentation(Task):
    has_classes = True

    mask: Source = None
    """A score for each class, one score, or the class, of each pixel."""
    min_score: float = 0.5
    """The score from which a detection, or a pixel of a one-channel mask, counts."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """`scores` [images, classes, height, width]; or `mask` [images, height, width], where the model has chosen."""
        spec, planes = columns_of(self.mask), outputs.planes(self.mask, self.axis)
        if planes.shape[1] > 1:  # the logits are what is enlarged
            return {"scores": outputs.planes(spec.model_copy(update={"activation": "none"}), self.axis).value}
        if outputs.named(spec)[0].value.is_float or spec.scale != 1:
            return {"scores": planes.value}
        return {"mask": op.cast(op.Squeeze(planes.value, [1]), "int32")}

    def agree(self, pairs: Iterable[tuple[Mask, Mask]]) -> Agreement:
        """The mean IoU of the classes."""
        import numpy as np

        shared, either = Counter[int](), Counter[int]()
        for want, have in ((source.classes, build.classes) for source, build in pairs):
            for kind in np.union1d(want, have).tolist():
                shared[kind] += int(((want == kind) & (have == kind)).sum())
                either[kind] += int(((want == kind) | (have == kind)).sum())
        least = min(SMALL_CLASS, either.total() / 100)
        ious = [shared[kind] / pixels for kind, pixels in either.items() if pixels >= least]
        # A mask that is one class everywhere says nothing about any boundary.
        return Agreement("mask IoU", float(np.mean(ious or [1])), len(ious) * (len(ious) > 1))
