"""Brings the manifest of an older build folder to the current format. The folder itself is never changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


def _from_format_1(old: Document) -> Document:
    """Format 1 stores only the tolerance of its policy, and may hold a check that failed."""
    settings, precision = old.get("settings", {}), old["precision"]
    # The default tolerance was 0.1 for INT8 and for a quantised source.
    is_quantised = old["tolerance"] == 0.1 and settings.get("tolerance") is None and precision != "int8"
    policy = {
        "precision": precision,
        "recipe_tolerance": settings.get("tolerance"),
        "has_task": bool(settings.get("task")),
        "quantised_source": is_quantised,
        "source_rounds": is_quantised or old.get("source_rounds", False),
    }
    missed = dict.fromkeys(check["output"] for check in old.get("checks", ()) if check.get("passed") is False)
    doubts = old.get("doubts") or [f"output '{name}' misses its tolerance on {old['samples']}" for name in missed]
    return old | {"format_version": 2, "policy": policy, "doubts": doubts}


_STEPS: dict[int, Callable[[Document], Document]] = {1: _from_format_1}


def migrated(manifest: Document) -> Document:
    while step := _STEPS.get(manifest["format_version"]):
        manifest = step(manifest)
    return manifest
