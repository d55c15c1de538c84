"""A vector that stands for the picture."""

import numpy as np

from . import Entry, Result, Rows


class Embedding(Result):
    key = "embedding"

    def entry(self) -> Entry:
        return {"embedding": [float(f"{each:.6g}") for each in np.nan_to_num(self.tensors["embedding"]).tolist()]}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        numbers = entry["embedding"]
        return [
            [f"{len(numbers):,} numbers:", ", ".join(map("{:.3g}".format, numbers[:3])) + ", ..." * (len(numbers) > 3)]
        ]
