"""What a model says of itself: in its metadata, in the files beside it, and in its structure. Never in its names."""

from __future__ import annotations

from edgedeploy.recognition import hub, object_detection, plain, ultralytics, yolo_head
from edgedeploy.recognition.metadata import ModelMetadata, Preprocessing, ProbeOutputs, RecognisedTask

_READERS = (ultralytics, object_detection, hub, plain)  # the model's own word comes before that of a file beside it


def preprocessing_of(model: ModelMetadata) -> Preprocessing | None:
    return next(filter(None, (reader.preprocessing(model) for reader in _READERS)), None)


def task_of(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    return next(filter(None, (reader.recognised_task(model, probe) for reader in _READERS)), None)


def detector_of(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    """Only where the graph itself has a YOLO head, which leaves no doubt of how its outputs are read."""
    has_head = yolo_head.anchor_free(probe.graph) or (probe.size and yolo_head.anchored(probe.graph, probe.size))
    return ultralytics.recognised_task(model, probe) if has_head else None


def maker_of(model: ModelMetadata) -> str | None:
    """Whose conventions the model follows, as far as that shows without running it."""
    return next(filter(None, (reader.maker(model) for reader in _READERS)), None)
