"""What `auto` adds to a recipe. It is plain data, so that an unchanged rebuild only reads it from the cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Assumptions:
    keys: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    form: str | None = None  # one of the profile's family's `forms`
