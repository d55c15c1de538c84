"""What a model says of itself: in its metadata, in the files beside it, and in its structure. Never in its names."""

from __future__ import annotations

from edgedeploy.tasks.recognition import hub, object_detection, plain, ultralytics
from edgedeploy.tasks.recognition.clues import Clues, Meaning, Seen, Wish

_READERS = (ultralytics, object_detection, hub, plain)  # the model's own word comes before that of a file beside it


def wish_of(clues: Clues) -> Wish | None:
    return next(filter(None, (reader.wish(clues) for reader in _READERS)), None)


def meaning_of(clues: Clues, seen: Seen) -> Meaning | None:
    return next(filter(None, (reader.meaning(clues, seen) for reader in _READERS)), None)


def maker_of(clues: Clues) -> str | None:
    """Whose conventions the model follows, as far as that shows without running it."""
    return next(filter(None, (reader.maker(clues) for reader in _READERS)), None)
