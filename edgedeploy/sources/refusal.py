"""An error for the user, which crosses from the worker as plain data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any


class Refusal(Exception):
    """`usage` blames the recipe or the file, and `missing` a tool. `near` is a word and what it might have meant."""

    def __init__(
        self,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        usage: bool = False,
        missing: bool = False,
        near: tuple[str, Iterable[str]] | None = None,
    ) -> None:
        super().__init__(message)
        choices = near and [near[0], list(near[1])]
        self.data: dict[str, Any] = {"code": code, "message": message, "hint": hint, "usage": usage, "near": choices}
        self.data["missing"] = missing


def cause(error: BaseException) -> str:
    """A framework's messages hold whole stack traces. In TensorFlow's, the cause comes last."""
    text = str(getattr(error, "message", error))
    text = text.partition("\n\nOriginal stack trace")[0].partition("\t [[")[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [type(error).__name__]
    return (lines[-1] if "Graph execution error" in text or "in user code" in text else lines[0])[:400]


def answers(function: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """For a worker's function: a refusal becomes its answer."""

    @functools.wraps(function)
    def answer(**arguments: Any) -> dict[str, Any]:
        try:
            return function(**arguments)
        except Refusal as refusal:
            return {"refusal": refusal.data}

    return answer
