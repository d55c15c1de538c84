"""An error for the user, which crosses from the worker as plain data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Refusal(Exception):
    """`usage` blames the recipe or the file rather than the model. `near` is a word and what it might have meant."""

    def __init__(
        self,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        usage: bool = False,
        near: tuple[str, Iterable[str]] | None = None,
    ) -> None:
        super().__init__(message)
        choices = near and [near[0], list(near[1])]
        self.data: dict[str, Any] = {"code": code, "message": message, "hint": hint, "usage": usage, "near": choices}


def cause(error: BaseException) -> str:
    """TensorFlow's messages hold whole stack traces. Their cause comes last."""
    text = str(getattr(error, "message", error))
    text = text.partition("\n\nOriginal stack trace")[0].partition("\t [[")[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [type(error).__name__]
    return (lines[-1] if "Graph execution error" in text or "in user code" in text else lines[0])[:400]
