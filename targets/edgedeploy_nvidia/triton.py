"""A model in a Triton repository."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.recipe.schema import Range
from edgedeploy.runtime.build import Build
from edgedeploy_nvidia.packaging import caveats, copy_build, plugin_libraries, replacing, require_classic
from edgedeploy_trt.scripts.nvidia_stack import ENGINE

PLAN = "model.plan"


def _quoted(text: str) -> str:
    """A string of protobuf's text format."""
    plain = frozenset(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'


def _largest_batch(manifest: Manifest) -> int:
    """Triton joins requests along axis 0, which is right only where `batch:` has shown the rows to be independent."""
    firsts = {port.shape[0] if port.shape else None for port in (*manifest.device_inputs, *manifest.device_outputs)}
    if len(firsts) == 1 and manifest.settings.get("batch"):
        (first,) = firsts
        if isinstance(first, Range) and first.min == 1:
            return first.max
    return 0


def _tensor(kind: str, port: Port, batched: bool) -> str:
    dims = [size if isinstance(size, int) else -1 for size in port.shape[batched:]]
    lines = [
        f"name: {_quoted(port.graph_name)}",
        f"data_type: TYPE_{port.dtype.upper().replace('FLOAT', 'FP')}",
        f"dims: {dims or [1]}",
        *([] if dims else ["reshape: { shape: [] }"]),
    ]
    return "\n  ".join([f"{kind} {{", *lines]) + "\n}"


def config(manifest: Manifest, name: str) -> str:
    batch = _largest_batch(manifest)
    lines = [f"name: {_quoted(name)}", 'platform: "tensorrt_plan"', f"max_batch_size: {batch}"]
    if manifest.artifact == "bundle":
        lines.append(f"default_model_filename: {_quoted(ENGINE)}")
    lines += [_tensor("input", port, batch > 0) for port in manifest.device_inputs]
    lines += [_tensor("output", port, batch > 0) for port in manifest.device_outputs]
    return "\n".join([*lines, *(["dynamic_batching {}"] if batch else []), ""])


def package(build: Build, out: Path) -> None:
    """`out` is the repository. Its other models are left alone."""
    require_classic(build, "Triton")
    name = re.sub(r"[^\w.-]", "_", build.manifest.name, flags=re.ASCII).lstrip(".-") or "model"  # it goes into URLs
    notes = caveats(build, f"{name}/1/build_engine.py", "Triton")
    if libraries := plugin_libraries(build):
        paths = [f"REPOSITORY/{name}/1/{library}" for library in libraries]
        notes.append(
            f"Start Triton 22.10 or newer with {shlex.quote('--backend-config=tensorrt,plugins=' + ';'.join(paths))}"
        )
        notes.append(f"Older releases ignore that, and need LD_PRELOAD={shlex.quote(':'.join(paths))}")
    with replacing(out / name, notes) as folder:
        copy_build(build, folder / "1", PLAN)
        (folder / "config.pbtxt").write_text(config(build.manifest, name))
