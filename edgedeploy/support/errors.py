"""Errors are plain data, rendered once by the CLI."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path


class EdgeDeployError(Exception):
    """The base of every error that edgedeploy raises on purpose.

    `code` is a stable id, `message` speaks in the user's names, and `hint` is the next step.
    """

    exit_code = 1

    def __init__(self, code: str, message: str, hint: str | None = None, *, log: Path | None = None) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint
        self.log = log

    def __str__(self) -> str:
        lines = [f"error[{self.code}]: {self.message}"]
        if self.log:
            lines.append(f"  log: {self.log}")
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)

    def as_json(self) -> dict[str, object]:
        log = str(self.log) if self.log else None
        return {"code": self.code, "message": self.message, "hint": self.hint, "log": log, "exit_code": self.exit_code}


class ModelError(EdgeDeployError):
    """The model cannot be built, or failed verification."""

    exit_code = 1


class UsageError(EdgeDeployError):
    """Bad usage, recipe or input file."""

    exit_code = 2


class MissingError(EdgeDeployError):
    """A tool or a device is missing."""

    exit_code = 3


def did_you_mean(word: str, choices: list[str]) -> str:
    """A hint that offers the nearest choice, or lists the first few."""
    from difflib import get_close_matches

    if close := get_close_matches(word, choices, n=1):
        return f"did you mean '{close[0]}'?"
    shown = ", ".join(choices[:16])
    return f"choose from {shown}{', ...' if len(choices) > 16 else ''}"


def cut_hint(tensors: Sequence[str] | None) -> str:
    """How to end the graph at these tensors, as YAML that can be pasted."""
    plain = (name if re.fullmatch(r"[A-Za-z_/][\w./-]*", name) else json.dumps(name) for name in tensors or ())
    return (
        f"cut the graph before it (outputs: [{', '.join(plain)}])"
        if tensors
        else "cut the graph before it with `outputs:`"
    )


def as_error(raised: Exception) -> EdgeDeployError:
    """Any exception as one of ours. An unexpected one gets its traceback saved."""
    import traceback

    from edgedeploy.support.paths import save_log

    if isinstance(raised, EdgeDeployError):
        return raised
    if isinstance(raised, MemoryError):
        return ModelError("out-of-memory", "the machine ran out of memory", "use smaller shapes or a smaller batch")
    try:
        log = save_log("edgedeploy", "".join(traceback.format_exception(raised)))
    except OSError:
        log = None
    hint = "this is a fault in edgedeploy; please report it with the log"
    return EdgeDeployError("internal", f"{type(raised).__name__}: {raised}", hint, log=log)
