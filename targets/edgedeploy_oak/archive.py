"""Luxonis's NN Archive: a flat tar.xz of the model and a config.json that describes it."""

from __future__ import annotations

import io
import json
import tarfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.packaging.fitting import require_fitting
from edgedeploy.support.progress import progress
from edgedeploy.support.writing import new_file
from edgedeploy_oak.heads import describe_head
from edgedeploy_oak.proof import prove

if TYPE_CHECKING:
    from edgedeploy.contracts.manifest import ImageContract, Manifest, Port
    from edgedeploy.runtime.build import Build

SUFFIX = ".tar.xz"


def write_archive(build: Build, out: Path) -> None:
    config = archive_config(build.manifest, "model.blob")
    with new_file(out) as draft:
        pack(draft, config, (build.folder / "model.blob").read_bytes())
        for head in config["model"]["heads"] or ():
            prove(build, head, draft)
    if not out.name.endswith(SUFFIX):
        progress(f"depthai tells a model's format by its name, so end the archive's name in {SUFFIX}")


def archive_config(manifest: Manifest, file: str) -> dict[str, Any]:
    for port in manifest.inputs:
        require_fitting(port, "an archive's resize_mode", does=("crop",))
    head = describe_head(manifest)
    if manifest.host_ops and not head:
        progress("The archive holds only the device's part. Run host.onnx on its outputs, as Build.finish does")
    frames = {port.graph_name: port.image for port in manifest.inputs}
    return {
        "config_version": "1.0",
        "model": {
            "metadata": {"name": manifest.name, "path": file, "precision": "float16"},
            "inputs": [_port(port) | _input(frames.get(port.graph_name)) for port in manifest.device_inputs],
            "outputs": [_port(port) for port in manifest.device_outputs],
            "heads": [head] if head else None,
        },
    }


def _port(port: Port) -> dict[str, Any]:
    return {"name": port.graph_name, "dtype": port.dtype, "shape": list(port.shape)}


def _input(frame: ImageContract | None) -> dict[str, Any]:
    if frame is None:
        return {"input_type": "raw", "preprocessing": {}}
    kind = "GRAY8" if frame.color == "gray" else f"{frame.color.upper()}888{'p' if frame.layout == 'nchw' else 'i'}"
    # No mean or scale: they are in the blob, and whatever read them here would apply them again.
    preprocessing = {"dai_type": kind, "resize_mode": frame.resize.upper()}
    return {"input_type": "image", "layout": frame.layout.upper(), "preprocessing": preprocessing}


def pack(out: Path, config: dict[str, Any], model: bytes) -> None:
    files = {"config.json": json.dumps(config, indent=2).encode(), config["model"]["metadata"]["path"]: model}
    with tarfile.open(out, "w:xz", preset=1) as archive:  # weights hardly compress
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
