"""One line of text, by CTC's greedy decoding."""

import numpy as np

from . import Entry, Result, Rows


class Text(Result):
    key = "text"

    def entry(self) -> Entry:
        classes, labels = self.tensors["classes"].astype(int), self.task.labels
        characters = ["", *labels] if self.task.blank == "first" else [*labels, ""]
        is_new = np.append(True, classes[1:] != classes[:-1])
        steps = [step for step in np.flatnonzero(is_new) if characters[classes[step]]]
        score = float(np.nan_to_num(self.tensors["scores"][steps]).mean()) if steps else 0.0
        return {"text": "".join(characters[classes[step]] for step in steps), "score": round(score, 5)}

    @staticmethod
    def rows(entry: Entry) -> Rows:
        return [[f'"{entry["text"]}"', f"{entry['score']:.2f}"]]
