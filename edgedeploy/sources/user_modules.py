"""Loads a file of the recipe's source.modules, in a worker."""

from __future__ import annotations

import sys
from pathlib import Path
from types import ModuleType


def load_module(file: str) -> ModuleType:
    """Under its own name and beside its neighbours, as a pickle expects. No bytecode is read or left behind."""
    path = Path(file)
    module = sys.modules[path.stem] = ModuleType(path.stem)
    module.__file__, sys.dont_write_bytecode = file, True
    sys.path.insert(0, str(path.parent))
    exec(compile(path.read_bytes(), file, "exec"), vars(module))
    return module
