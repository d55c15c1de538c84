"""The best classes."""

from typing import TYPE_CHECKING

import numpy as np

from . import Entry, Result, Rows, label_and_score

if TYPE_CHECKING:
    from ..drawing import Canvas

SHOWN = 5


class Classes(Result):
    key = "classes"

    def entry(self) -> Entry:
        scores = np.nan_to_num(self.tensors["scores"])
        best = list(filter(self._is_kept, np.argsort(-scores, kind="mergesort").tolist()))
        return {"classes": [self._named(index, scores[index]) for index in best[: max(self.task.top_k, SHOWN)]]}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        return [label_and_score(each) for each in entry["classes"]]

    @classmethod
    def draw(cls, canvas: "Canvas", entry: Entry) -> None:
        for each in entry["classes"]:
            canvas.caption(" ".join(label_and_score(each)), each["class"])
