"""Gathers what the device sends about one frame into one entry, as `edgedeploy predict` gives it."""

import itertools
import time
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import depthai as dai
import numpy as np
from PIL import Image
from standalone.boxes import partners
from standalone.cascade import add_later_results, detections_of

from .messages import Entry, Size, as_message, best_first, entry_of, next_in, normalised_boxes
from .nodes import IN_FLIGHT, FromHost, Output
from .scripts.crop import WINDOW

SAME_SCORE, SAME_PLACE = 1e-4, 0.1  # of a detection and its tracklet, whose box is smoothed: the difference; the IoU


def _queue(output: Output) -> dai.MessageQueue:
    return output.createOutputQueue(IN_FLIGHT, blocking=True)


def _as_window(crop: Any) -> bytes:
    """ImageManip gives nothing for one that misses the picture, so a speck of its corner stands in for that."""
    corners = crop.in_picture([(0, 0), (crop.size[0], 0), (0, crop.size[1]), crop.size])
    if (corners.min(0) > np.subtract(crop.source, 1)).any() or (corners.max(0) < 1).any():
        return WINDOW.pack(*crop.size, 0, 0, 1, 0, 0, 1)
    return WINDOW.pack(*crop.size, *crop.origin, *(crop.axes * np.reshape(crop.size, (2, 1))).ravel())


class Reader:
    """Give it each model's outputs, start the pipeline, and iterate. With `frames`, entries have a `picture`."""

    def __init__(
        self, pipeline: dai.Pipeline, models: Any, size: Size, min_score: float, frames: Output | None
    ) -> None:
        self._pipeline, self._models, self._size, self._min_score = pipeline, models, size, min_score
        self._first, self._crops = next(iter(models.values())), {name: each.crops for name, each in models.items()}
        self._frames = frames and _queue(frames)
        self._results: dict[str, dai.MessageQueue] = {}
        self._positions: dict[str, dai.MessageQueue] = {}
        self._tracklets: dict[str, dai.MessageQueue] = {}
        self._detections: dict[str, Output] = {}
        self._windows: dict[str, Output] = {}

    def read(self, model: Any, results: Output) -> None:
        self._results[model.name] = _queue(results)

    def read_positions(self, model: Any, spatial_detections: Output) -> None:
        self._positions[model.name] = _queue(spatial_detections)

    def read_tracklets(self, model: Any, tracklets: Output) -> None:
        self._tracklets[model.name] = _queue(tracklets)

    def detections_of(self, model: Any) -> Output:
        """For the device's nodes, where only the host knows them. They are in the first model's frame."""
        return self._detections.setdefault(model.name, self._pipeline.create(FromHost).out)

    def windows_for(self, model: Any) -> Output:
        """The crops of a model that runs on such detections."""
        return self._windows.setdefault(model.name, self._pipeline.create(FromHost).out)

    def __iter__(self) -> Iterator[Entry]:
        # The device's times are by the host's steady clock.
        epoch = time.time() - dai.Clock.now().total_seconds()  # type: ignore[call-arg]
        while True:
            message = next_in(self._results[self._first.name])
            entry = {
                "sequence": message.getSequenceNum(),
                "timestamp": round(epoch + message.getTimestamp().total_seconds(), 6),
            }
            entry.update(self._entry(message))
            if self._frames:
                entry["picture"] = Image.fromarray(self._beside(message, self._frames).getCvFrame()[..., ::-1])
            yield entry

    @staticmethod
    def _beside(first: Any, queue: dai.MessageQueue) -> Any:
        message = next_in(queue)
        if message.getSequenceNum() != first.getSequenceNum():
            raise RuntimeError(f"the device lost a message about frame {first.getSequenceNum()}")
        return message

    def _entry(self, first: Any) -> Entry:
        def run(name: str, views: Iterable[Any]) -> list[Entry]:
            views = list(views)
            if name in self._windows:
                windows = dai.Buffer()
                windows.setData(b"".join(map(_as_window, views)))
                self._windows[name].send(windows)
            model, queue = self._models[name], self._results[name]
            return [entry_of(self._beside(first, queue), model, each.size, self._min_score) for each in views]

        top = entry_of(first, self._first, self._size, self._min_score)
        add_later_results(self._crops, [SimpleNamespace(size=self._size)], [top], run, lambda crop, _: crop)
        for name in dict.fromkeys(itertools.chain(self._positions, self._tracklets)):
            found = sorted(detections_of(name, self._crops, top), key=lambda each: -each["score"])
            boxes = normalised_boxes(
                found, self._size, (self._first if name in self._detections else self._models[name]).about.frame
            )
            if name in self._detections:
                self._detections[name].send(as_message(found, boxes, first))
            if name in self._positions:
                _locate(found, best_first(self._beside(first, self._positions[name]).detections))
            if name in self._tracklets:
                _identify(found, boxes, self._beside(first, self._tracklets[name]).tracklets)
        return top


def _locate(found: list[Entry], located: list[Any]) -> None:
    for each, place in zip(found, (each.spatialCoordinates for each in located)):
        if place.z > 0:
            each["position"] = [round(millimetres / 1000, 3) for millimetres in (place.x, place.y, place.z)]


def _identify(found: list[Entry], boxes: Any, tracklets: list[Any]) -> None:
    """A tracklet that was seen in this frame holds its detection's score."""
    seen = [each for each in tracklets if each.status.name in ("NEW", "TRACKED")]
    places = np.reshape([(r.x, r.y, r.x + r.width, r.y + r.height) for r in (each.roi for each in seen)], (-1, 4))
    gaps = np.subtract.outer([each["score"] for each in found], [each.srcImgDetection.confidence for each in seen])
    for each, index in zip(found, partners(boxes, places, SAME_PLACE, abs(gaps) < SAME_SCORE)):
        if index >= 0:
            each["track_id"] = seen[index].id + 1
