"""What `edgedeploy inspect` says about a blob."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from edgedeploy_myriad.artifact.blob import NATIVE_VERSION, BlobPort, is_blob, read_blob
from edgedeploy_myriad.artifact.stages import by_kind
from edgedeploy_myriad.speed.estimate import estimate


def _port(port: BlobPort) -> dict[str, Any]:
    return {"name": port.name, "dtype": port.dtype, "shape": list(port.shape), "layout": port.layout}


def claims_to_be_a_blob(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".blob" or is_blob(file.read(64))


def describe(path: Path, unpacked: bytes | None = None) -> dict[str, Any] | None:
    """For a blob, or a build folder that holds one. Only the folder knows the layers behind the stages."""
    file = path / "model.blob" if path.is_dir() else path
    if unpacked is None and not claims_to_be_a_blob(file):
        return None
    blob = read_blob(file if unpacked is None else unpacked, f"the model in {path}")
    facts: dict[str, Any] = {
        "kind": "Myriad X blob",
        "version": "{}.{}".format(*blob.version),
        "loads_on": "OAK (RVC2) and NCS2" if blob.version == NATIVE_VERSION else "OAK (RVC2)",
        "bytes": blob.size,
        "shaves": blob.shaves,
        "cmx_slices": blob.cmx_slices,
        "scratch_bytes": blob.scratch_bytes,
        "memory_bytes": blob.memory_bytes,
        "inputs": [_port(port) for port in blob.inputs],
        "outputs": [_port(port) for port in blob.outputs],
        "stages": blob.stage_count,
        "stages_by_kind": by_kind(blob.stage_codes),
        "estimate": estimate(blob).model_dump(mode="json"),
    }
    if path.is_dir():
        try:
            facts["costly_layers"] = json.loads((path / "manifest.json").read_bytes())["details"]["costly_layers"]
        except (OSError, ValueError, KeyError, TypeError):
            return None
    return facts
