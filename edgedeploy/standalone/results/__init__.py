"""What a model found in a picture. Each kind of task has a file here, with one subclass of `Result`."""

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Type

import numpy as np

from ..boxes import Array, Tensors
from ..transform import Transform, stretch

if TYPE_CHECKING:  # a server that gets frames draws nothing
    from PIL.Image import Image as Picture

    from ..crops import Crop
    from ..drawing import Canvas

Entry = Dict[str, Any]
Rows = List[List[str]]
MIN_SCORE = 0.25
DECODED = "decoded: "  # the prefix of a decoded tensor's name, among a model's own outputs


def label_of(labels: Sequence[str], index: int) -> str:
    return (labels[index] if 0 <= index < len(labels) else "") or str(index)


def label_and_score(found: Entry) -> List[str]:
    return [found["label"]] + ([f"{found['score']:.2f}"] if "score" in found else [])


class Result:
    """Of one frame. `task` is any object with the task's keys, and the decoded `tensors` have no batch axis."""

    key = ""  # which its entries have, and those of no other kind
    has_places = False  # in the picture. Otherwise it is drawn as words

    def __init__(self, task: Any, tensors: Tensors, fit: Transform, min_score: float) -> None:
        self.task, self.tensors, self.fit = task, tensors, fit

    def entry(self) -> Entry:
        """As plain data in the picture's own pixels, which `predict --json` prints without the arrays."""
        raise NotImplementedError

    @staticmethod
    def rows(entry: Entry) -> Rows:
        """In words, for a table."""
        raise NotImplementedError

    @classmethod
    def draw(cls, canvas: "Canvas", entry: Entry) -> None:
        for row in cls.rows(entry):
            canvas.caption(" ".join(row))

    @staticmethod
    def in_picture(entry: Entry, crop: "Crop") -> Entry:
        """The keys that change, where its picture was a crop of another."""
        return {}

    def _named(self, index: int, score: Optional[float] = None) -> Entry:
        scored = {} if score is None else {"score": round(float(score), 5)}
        return {"label": label_of(self.task.labels, index), **scored, "class": int(index)}

    def _is_kept(self, index: int) -> bool:
        return not self.task.only or bool({label_of(self.task.labels, index), str(index)} & set(self.task.only))

    def _in_picture(self, normalised: Array, clipped: bool = True) -> Array:
        points = np.nan_to_num(self.fit.inverse().forward(normalised.astype(float) * self.fit.size))
        return (points.clip(0, self.fit.source) if clipped else points).round(2)

    def _to_picture(self, plane: Array) -> Transform:
        """From a map that covers the frame. Where a crop has left the picture out, it gives NaN."""
        return stretch(plane.shape[::-1], self.fit.size).then(self.fit.inverse()).for_maps()


@functools.lru_cache(maxsize=None)
def kinds() -> Dict[str, Type[Result]]:
    modules = {name: importlib.import_module(f".{name}", __name__) for _, name, _ in pkgutil.iter_modules(__path__)}
    return {
        name: each
        for name, module in modules.items()
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    }


def results_of(task: Any, tensors: Tensors, fit: Transform, min_score: float = MIN_SCORE) -> List[Any]:
    """One for each frame of the batch."""
    rows = ({name: array[row] for name, array in tensors.items()} for row in range(len(next(iter(tensors.values())))))
    with np.errstate(all="ignore"):
        return [kinds()[task.kind](task, row, fit, min_score) for row in rows]


def results_in_batch(
    task: Any, tensors: Tensors, fits: Sequence[Transform], rows: int, min_score: float = MIN_SCORE
) -> List[Any]:
    """One for each of the pictures that the first of a batch's `rows` held."""
    step = len(next(iter(tensors.values()))) // rows
    own = ({name: array[row * step, None] for name, array in tensors.items()} for row in range(len(fits)))
    return [results_of(task, each, fit, min_score)[0] for each, fit in zip(own, fits)]


def _kind_of(entry: Entry) -> Type[Result]:
    return next(kind for kind in kinds().values() if kind.key in entry)


def in_picture(entry: Entry, crop: "Crop") -> Entry:
    return {**entry, **_kind_of(entry).in_picture(entry, crop)}


def rows_of(entry: Entry) -> Rows:
    return _kind_of(entry).rows(entry) + later_rows(entry)


def later_rows(holder: Entry) -> Rows:
    """Of the later models' results for a detection or a picture."""
    return [
        [("  " if row[0].startswith("  ") else f"  {name}: ") + "  ".join(row)]
        for name, entry in holder.get("results", {}).items()
        for row in rows_of(entry) or [["nothing"]]
    ]


def draw_later(canvas: "Canvas", holder: Entry) -> List[str]:
    """Draws the later models' results that have places, and gives the others as words."""
    words = []
    for entry in holder.get("results", {}).values():
        if _kind_of(entry).has_places:
            _kind_of(entry).draw(canvas, entry)
        else:
            words += [" ".join(row) for row in _kind_of(entry).rows(entry)[:1]]
    return words


def annotated(picture: "Picture", entry: Entry, seen_at: int = 640) -> "Picture":
    from ..drawing import Canvas

    canvas = Canvas(picture, seen_at)
    words = draw_later(canvas, entry)
    _kind_of(entry).draw(canvas, entry)
    for each in words:
        canvas.caption(each)
    return canvas.picture


def named_tensors(tensors: Tensors) -> Tensors:
    """Those that a decode graph has made, by their own names."""
    return {name[len(DECODED) :]: array for name, array in tensors.items() if name.startswith(DECODED)}


def decoded(tensors: Tensors, on_host: Callable[[Tensors], Tensors], min_score: float) -> Tensors:
    """What the device has decoded, if that holds all from `min_score` up. Otherwise the host decodes."""
    own = named_tensors(tensors)
    is_short = np.any(own.pop("complete_above", -np.inf) >= min_score) or np.any(own.pop("capped", 0))
    return own if own and not is_short else on_host(tensors)


def without_masks(entry: Any) -> Any:
    """Without masks and maps, what is left is plain JSON."""
    if isinstance(entry, dict):
        return {key: without_masks(value) for key, value in entry.items() if not isinstance(value, np.ndarray)}
    return [without_masks(each) for each in entry] if isinstance(entry, list) else entry
