"""What a model says of itself: in its metadata, in the files beside it, and in its structure. Never in its names."""

from __future__ import annotations

from edgedeploy.recognition import hub, object_detection, plain, ultralytics
from edgedeploy.recognition.metadata import ModelMetadata, Preprocessing, ProbeOutputs, RecognisedTask

_READERS = (ultralytics, object_detection, hub, plain)  # the model's own word comes before that of a file beside it


def preprocessing_of(model: ModelMetadata) -> Preprocessing | None:
    return next(filter(None, (reader.preprocessing(model) for reader in _READERS)), None)


def task_of(model: ModelMetadata, probe: ProbeOutputs) -> RecognisedTask | None:
    return next(filter(None, (reader.recognised_task(model, probe) for reader in _READERS)), None)


def maker_of(model: ModelMetadata) -> str | None:
    """Whose conventions the model follows, as far as that shows without running it."""
    return next(filter(None, (reader.maker(model) for reader in _READERS)), None)
