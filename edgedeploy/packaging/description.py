"""What a package needs to finish and decode a build's outputs where edgedeploy is not installed."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from edgedeploy import standalone
from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.packaging.tail import Tail

DESCRIPTION = "model.json"


def copy_standalone(folder: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        Path(standalone.__file__).parent, folder / "standalone", ignore=ignore, copy_function=shutil.copyfile
    )


def _plain(port: Port) -> dict[str, Any]:
    """An axis that may vary has no size."""
    shape = [size if isinstance(size, int) else None for size in port.shape]
    names = {"name": port.name, "graph_name": port.graph_name}
    return names | {"dtype": port.dtype, "shape": shape, "lengths": [*port.lengths.items()]}


def write_description(folder: Path, manifest: Manifest, tail: Tail, **more: Any) -> None:
    """The ports, the frame and the task, with every default spelled out."""
    ports = {key: getattr(manifest, key) for key in ("graph_inputs", "device_inputs", "device_outputs", "outputs")}
    made = {port.graph_name for port in manifest.device_outputs}
    ports["decoded"] = manifest.decoded if all(port.graph_name in made for port in manifest.decoded) else ()
    ports |= {"tail_inputs": tail.inputs, "tail_outputs": tail.outputs}
    frame = next((port.image for port in manifest.inputs if port.image), None)
    description = {
        **{key: list(map(_plain, each)) for key, each in ports.items()},
        "frame": frame and frame.model_dump(),
        "task": manifest.task and manifest.task.model_dump(mode="json"),
    }
    (folder / DESCRIPTION).write_text(json.dumps(description | more, indent=1) + "\n")
