"""A class for each pixel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from edgedeploy.tasks.task import Agreement, Misfit, Source, Task, columns_of

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Value
    from edgedeploy.standalone.results import Segmentation as Mask
    from edgedeploy.tasks.outputs import Outputs

SMALL_CLASS = 32  # pixels; a class with fewer, and with under 1% of them all, is only the noise of a boundary


class Segmentation(Task):
    result = "Segmentation"

    mask: Source = None
    """A score for each class, one score, or the class, of each pixel."""
    min_score: float = 0.5
    """The score from which a detection, or a pixel of a one-channel mask, counts."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """`mask` [images, height, width]: the class of each pixel."""
        table = outputs.named(self.mask)[0]
        if len(table.shape) < 2:
            raise Misfit(f"a mask needs a height and a width, and the output is {list(table.shape)}")
        if len(table.shape) > 3 or self.axis is not None:
            table = outputs.moved(table, self.axis, is_picture=True)
        else:
            table = table.reshaped(op, (*[0] * len(table.shape), 1))
        scores = outputs.columns(table, self.mask)
        if scores.shape[-1] > 1:
            classes = op.ArgMax(scores.value, axis=-1)
        elif table.value.is_float or columns_of(self.mask).scale != 1:
            classes = op.Not(op.Less(scores.value, self.min_score))
        else:
            classes = scores.value
        mask = op.Squeeze(op.cast(classes, "int32"), [-1])
        return {"mask": mask if mask.rank == 3 else op.Reshape(mask, [-1, *scores.shape[-3:-1]])}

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
