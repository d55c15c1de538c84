"""One line of text, as CTC gives it: at each step, a score for each character and for the blank."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edgedeploy.tasks.task import Agreement, Misfit, Source, Task, unlike_probabilities

if TYPE_CHECKING:
    from edgedeploy.graph import Builder, Tensors, Value
    from edgedeploy.standalone.results import Result
    from edgedeploy.tasks.outputs import Outputs


def characters_in(text: str) -> tuple[str, ...]:
    """A dictionary has one on each line, and that may be a digit or a space."""
    return tuple(filter(None, (line.removesuffix("\r") for line in text.split("\n"))))


class Text(Task):
    scores: Source = None
    dictionary: Path | None = None
    """A file with a character on each line, in place of `labels`."""
    blank: Literal["first", "last"] = "first"
    """Which column is CTC's blank. The others are the labels, in order."""

    def decode(self, op: Builder, outputs: Outputs) -> dict[str, Value]:
        """`classes` and their `scores`, [images, steps]."""
        steps = self.steps(op, outputs)
        return {"classes": op.ArgMax(steps, axis=2, keepdims=0), "scores": op.ReduceMax(steps, [2], keepdims=0)}

    def steps(self, op: Builder, outputs: Outputs) -> Value:
        """[images, steps, characters]"""
        table = outputs.moved(outputs.named(self.scores)[0], self.axis)
        sizes = [size for size in table.shape[1:-1] if size > 1]
        if len(table.shape) > 2 and not sizes:  # the steps come before the batch, as an LSTM has them
            table = table.reshaped(op, (-1, table.shape[0], table.shape[-1]))
        elif len(sizes) > 1 or len(table.shape) < 2:
            raise Misfit(f"CTC has steps and characters, and the output is {list(table.shape)}")
        scores = outputs.columns(table, self.scores)
        if self.labels and scores.shape[-1] != len(self.labels) + 1:
            cause = f"it has {len(self.labels)} characters and the blank, and there are {scores.shape[-1]} columns"
            raise Misfit(cause, "set task.dictionary to the file that the model was trained with")
        return op.Reshape(scores.value, [0 if len(table.shape) > 2 else 1, -1, scores.shape[-1]])

    def settled(self, decode: Callable[[Task], Sequence[Tensors]]) -> Task:
        """A build holds the characters themselves. PaddleOCR adds a space after those of its dictionaries."""
        try:
            labels = characters_in(self.dictionary.read_text("utf-8-sig")) if self.dictionary else self.labels
        except (OSError, UnicodeDecodeError) as error:
            raise Misfit(f"its dictionary cannot be read: {error}", "name a UTF-8 file in task.dictionary") from None
        if not labels:
            raise Misfit("it has no characters", "set task.dictionary to the file that the model was trained with")
        spaced = self.model_copy(update={"labels": (*labels, " "), "dictionary": None})
        try:
            decode(spaced)
        except Misfit:
            return spaced.model_copy(update={"labels": labels})
        return spaced

    def contradiction(self, decoded: Tensors) -> str | None:
        return unlike_probabilities(decoded["scores"])

    def agree(self, pairs: Iterable[tuple[Result, Result]]) -> Agreement:
        """The share of the characters, of the longer text, that both have in the same order."""
        from difflib import SequenceMatcher

        matched = total = 0
        for want, have in ([each.entry()["text"] for each in pair] for pair in pairs):
            matched += sum(block.size for block in SequenceMatcher(None, want, have, False).get_matching_blocks())
            total += max(len(want), len(have))
        return Agreement("matched characters", matched / total if total else 1.0, total)
