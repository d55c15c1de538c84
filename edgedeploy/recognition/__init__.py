"""What a model says of itself: in its metadata, in the files beside it, and in its structure. Never in its names."""

from __future__ import annotations

import dataclasses

from edgedeploy.recognition import hub, lists, object_detection, plain, ultralytics
from edgedeploy.recognition.labels import labels_for
from edgedeploy.recognition.metadata import ModelMetadata, Preprocessing, ProbeOutputs, RecognisedTask

_READERS = (ultralytics, object_detection, hub, plain)  # the model's own word comes before that of a file beside it


def preprocessing_of(model: ModelMetadata) -> Preprocessing | None:
    return next(filter(None, (reader.preprocessing(model) for reader in _READERS)), None)


def _list_of_detections(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    if (found := lists.detections(model, probe)) is None:
        return None
    labels = ultralytics.labels_of(model) or labels_for(model, found.classes) or labels_for(model, None)
    return dataclasses.replace(found, task=found.task | {"labels": labels})


def task_of(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    readers = (*(reader.recognised_task for reader in _READERS), _list_of_detections)
    return next(filter(None, (read(model, probe) for read in readers)), None)


def maker_of(model: ModelMetadata) -> str | None:
    """Whose conventions the model follows, as far as that shows without running it."""
    return next(filter(None, (reader.maker(model) for reader in _READERS)), None)
