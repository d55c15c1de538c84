"""The text of Triton's config.pbtxt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edgedeploy.contracts.manifest import Port
from edgedeploy_nvidia.packaging import quoted


def tensor(kind: str, name: str, port: Port, *, batched: bool = False) -> str:
    """`kind` is input or output. Triton has no scalars, but the one number of each row of a batch."""
    dims = [size if isinstance(size, int) else -1 for size in port.shape[batched:]]
    dtype = "STRING" if port.dtype == "object" else port.dtype.upper().replace("FLOAT", "FP")
    lines = [f"name: {quoted(name)}", f"data_type: TYPE_{dtype}", f"dims: {dims or [1]}"]
    return "\n  ".join([f"{kind} {{", *lines, *(["reshape: { shape: [] }"] if batched and not dims else [])]) + "\n}"


def model(
    name: str, runs_on: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port], *more: str, batch: int = 0
) -> str:
    lines = [f"name: {quoted(name)}", runs_on, f"max_batch_size: {batch}"]
    for kind, ports in (("input", inputs), ("output", outputs)):
        lines += [tensor(kind, key, port, batched=batch > 0) for key, port in ports.items()]
    return "\n".join([*lines, *more, ""])


def scheduling(steps: Sequence[tuple[str, Mapping[str, str], Mapping[str, str]]]) -> str:
    """Each step is a model's name, and the ensemble's tensor for each of its inputs and outputs."""
    lines = ["ensemble_scheduling {"]
    for name, inputs, outputs in steps:
        lines += ["  step {", f"    model_name: {quoted(name)}", "    model_version: -1"]
        for kind, names in (("input_map", inputs), ("output_map", outputs)):
            lines += [f"    {kind} {{ key: {quoted(key)} value: {quoted(value)} }}" for key, value in names.items()]
        lines.append("  }")
    return "\n".join([*lines, "}"])
