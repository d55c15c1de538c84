"""Loads the files that define custom operators."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from edgedeploy.custom import detection, nms_plugins, pointnet
from edgedeploy.custom.definition import Definition, place
from edgedeploy.graph.core import CustomOp
from edgedeploy.support.errors import UsageError


def load_custom_ops(files: Sequence[Path]) -> dict[str, CustomOp]:
    """The built-in operators and those that these files define, by name. A file's own replaces a built-in one."""
    defined: dict[str, CustomOp] = {}
    for file in files:
        for op in _defined_in(file):
            if defined.setdefault(op.name, op) is not op:
                message = f"{op.name} is defined twice, the second time in {file}"
                raise UsageError("bad-definition", message, "remove one of the definitions")
    return {**detection.BUILT_IN, **nms_plugins.BUILT_IN, **pointnet.BUILT_IN, **defined}


def launcher_files(file: Path) -> list[Path]:
    """The CUDA sources that a definition file names. A copy of that file needs them beside it."""
    definitions = [op.plugin for op in _defined_in(file) if isinstance(op.plugin, Definition)]
    return [path for path in dict.fromkeys(path for each in definitions for path in each.sources()) if path.is_file()]


def _defined_in(file: Path) -> list[CustomOp]:
    try:
        text = file.read_bytes()
    except OSError as error:
        hint = "correct `custom_ops:`; a recipe's paths are relative to it"
        raise UsageError("bad-definition", f"{file} cannot be read: {error.strerror}", hint) from None
    return _run(file.absolute(), text)


@lru_cache(maxsize=64)
def _run(file: Path, text: bytes) -> list[CustomOp]:
    """The file is not imported, since stale bytecode would hide an edit."""
    module = ModuleType(f"edgedeploy_custom_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    try:
        exec(compile(text, file, "exec"), vars(module))
    except Exception as error:
        message = f"{place(file, error)}: {type(error).__name__}: {error}"
        raise UsageError("bad-definition", message, "fix the file, or remove it from `custom_ops:`") from error
    found = [item for item in vars(module).values() if isinstance(item, CustomOp)]
    if not found:
        hint = "assign the result of edgedeploy.custom.define(...) to a variable at the top of the file"
        raise UsageError("bad-definition", f"{file} defines no operator", hint)
    return found
