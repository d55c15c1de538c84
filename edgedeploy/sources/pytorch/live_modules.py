"""Saves a PyTorch module of the calling program as a file that a build can read."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgedeploy.support.errors import ModelError, UsageError, did_you_mean


def is_module(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def save_module(module: Any, inputs: Mapping[str, Any], folder: Path) -> Path:
    """`inputs` has a shape or an example for each argument. It is saved in evaluation mode, and left as it was."""
    torch = sys.modules["torch"]
    path = folder / f"{getattr(module, 'original_name', type(module).__name__)}.pt2"
    if isinstance(module, torch.jit.ScriptModule):
        module.save(path := path.with_suffix(".pt"))
        return path
    if isinstance(module, torch.nn.Module):
        parameters = inspect.signature(module.forward).parameters
        for name in inputs.keys() - parameters.keys():
            raise UsageError("unknown-input", f"the model has no input '{name}'", did_you_mean(name, list(parameters)))
        if not inputs:
            hint = (
                f"pass inputs={{{next(iter(parameters), 'x')!r}: (1, 3, 224, 224)}} with your own sizes, or an example"
            )
            raise UsageError("dynamic-shape", "a PyTorch module states no shapes", hint)
        examples = {
            name: torch.as_tensor(each) if hasattr(each, "dtype") else torch.zeros(tuple(each))
            for name, each in inputs.items()
        }
        modes = {part: part.training for part in module.modules()}
        try:
            module = torch.export.export(module.eval(), (), examples)
        except Exception as error:  # a model raises what it likes
            cause = str(error).strip().partition("\n")[0][:300]
            hint = "check its inputs, and that it is on the CPU; or pass torch.jit.trace(model.eval(), example)"
            raise ModelError("unsupported-structure", f"torch.export cannot follow the model: {cause}", hint) from error
        finally:
            for part, mode in modes.items():
                part.training = mode
    torch.export.save(module, path)
    return path
