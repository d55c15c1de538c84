"""From frames to a model's entries, with a batch in flight while the one before it is read."""

import contextlib
import itertools
import os
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Tuple

import numpy as np
from nvidia_stack import ENGINE, Failure
from standalone.application.sources import Frame
from standalone.transform import arrange

from .fitting import fit_into
from .streams import Lane, Streams

Entry = Dict[str, Any]


class Network:
    def __init__(self, model: Any, min_score: float) -> None:
        self._model, self._min_score, about = model, min_score, model.about
        self.batch_size, image = about.batch_size, about.frame
        wanted = {port.graph_name for port in about.decoded + about.tail_inputs}
        wanted |= {name for port in about.decoded for _, name in port.lengths}
        try:
            self._streams = Streams(str(model.folder), wanted, is_fixed=about.batch_size <= about.rows)
        except FileNotFoundError as error:
            if os.path.basename(error.filename) != ENGINE:
                raise
            raise RuntimeError(f"there is no engine yet: run {model.folder / 'build_engine.py'} first") from None
        self._scratch = np.zeros((1, image.height, image.width, 3), np.uint8)
        self._row = arrange(self._scratch, image.color, image.layout).shape[1:]
        self._is_as_read = (image.color, image.layout) == ("bgr", "nhwc")
        self._lanes = itertools.cycle(self._streams.lanes)
        for lane in self._streams.lanes:  # the rows that no frame fills are computed too, and not read
            self._batch(lane, self.batch_size)[...] = 0

    def _batch(self, lane: Lane, frames: int) -> Any:
        shape = (max(frames, self._model.about.rows), *self._row)
        return lane.reserve(self._streams.input, self._streams.descriptor, shape)

    def _start(self, frames: List[Frame]) -> Lane:
        about, lane = self._model.about, next(self._lanes)
        batch, image = self._batch(lane, len(frames)), about.frame
        for row, frame in zip(batch, frames):
            is_direct = self._is_as_read and row.dtype == np.uint8  # TensorRT takes bytes only from 8.5
            fit_into(row if is_direct else self._scratch[0], frame, image)
            if not is_direct:
                row[...] = (
                    self._scratch if self._is_as_read else arrange(self._scratch[..., ::-1], image.color, image.layout)
                )[0]
        if about.batch_size < about.rows:  # the model gives one list for its whole batch
            batch[1:] = batch[0]
        self._streams.start(lane)
        return lane

    def _entries(self, frames: List[Frame], lane: Lane) -> List[Entry]:
        tensors, sizes = lane.wait(), [each.size for each in frames]
        return self._model.entries(tensors, sizes, self._min_score, len(tensors[self._streams.input]))

    def follow(self, take: Callable[[bool], List[Frame]]) -> Iterator[Tuple[List[Frame], List[Entry]]]:
        """`take` gives the next batch. It is told to wait for one only when no result would have to wait too."""
        running: Optional[Tuple[List[Frame], Lane]] = None
        while True:
            frames = take(running is None)
            started = (frames, self._start(frames)) if frames else None
            if running:
                yield running[0], self._entries(*running)
            elif not started:
                return
            running = started

    def run(self, frames: Iterable[Frame]) -> Iterator[Entry]:
        rest = iter(frames)
        for _, entries in self.follow(lambda wait: list(itertools.islice(rest, self.batch_size))):
            yield from entries


@contextlib.contextmanager
def loaded(models: Any, gpu: Optional[str], min_score: float) -> Iterator[Dict[str, Network]]:
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    try:
        yield {name: Network(each, min_score) for name, each in models.items()}
    except Failure as error:
        raise RuntimeError(str(error)) from None
