"""nvinfer's parser: parser.cpp as it is, and a task.h that names the engine's decoded outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.graph import Decline
from edgedeploy.runtime.build import Build
from edgedeploy.standalone.results import DECODED, label_of
from edgedeploy.tasks.kinds.classification import Classification
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy_nvidia.deepstream.bars import CORNER
from edgedeploy_nvidia.packaging import quoted

HERE = Path(__file__).parent
LIBRARY = "libparser.so"
UNNAMED_CLASSES = 1000  # allowed for, where a model gives a class's number and has no labels
_READ = ("boxes", "scores", "classes", "angles", "mask_weights", "prototypes")
_C_TYPES = {"float32": "float", "int32": "int32_t", "int64": "int64_t"}


@dataclass(frozen=True)
class Parser:
    files: dict[str, str]
    labels: Sequence[str]  # one for each class that it may give
    classifies: bool
    min_score: float
    has_masks: bool


def _outputs(build: Build) -> list[str]:
    """The C++ constant for each tensor that the parser may read. `length` is the true number of padded rows."""
    made = {port.graph_name: port for port in build.manifest.device_outputs}
    ports = {port.name.removeprefix(DECODED): port for port in build.manifest.decoded}
    names: dict[str, str] = {key: ports[key].graph_name for key in _READ if key in ports}
    if lengths := ports["scores"].lengths:
        names["length"] = lengths[max(lengths)]
    lines = []
    for key in (*_READ, "length"):
        if key in names and names[key] not in made:
            raise Decline("its outputs are computed by host.onnx, which DeepStream does not run")
        port = made.get(names.get(key, ""))
        size = port and math.prod(size for size in port.shape[1:] if isinstance(size, int))
        value = port and f"{quoted(port.graph_name)}, {size}, element<{_C_TYPES[port.dtype]}>"
        lines.append(f"const Output {key.upper()} = {{{value or ''}}};")
    *_, height, width = ports["prototypes"].shape if "prototypes" in ports else (1, 1)
    return [*lines, f"const int MASK_CELLS[2] = {{{width}, {height}}};"]


def parser_for(build: Build, frame: ImageContract) -> Parser:
    """Raises Decline."""
    task, decoder = build.manifest.task, build.decoder
    if not decoder or not isinstance(task, Classification | Detection):
        raise Decline(f"its task is {task.kind}" if task else "the build has no task, which --auto can find")
    if task.nms_merge if isinstance(task, Detection) else task.only:
        raise Decline("its NMS merges boxes" if isinstance(task, Detection) else "it keeps only some classes")
    classifies, is_letterboxed = isinstance(task, Classification), frame.resize == "letterbox"
    if isinstance(task, Detection):
        classes = decoder.class_count or UNNAMED_CLASSES
    else:
        classes = decoder(build.sample()[1])["scores"].shape[1]
    labels = [label_of(task.labels, index) for index in range(classes)]
    header = [
        "// The engine's decoded outputs, each with its name and its size for one frame. edgedeploy wrote this file.",
        *_outputs(build),
        f"const Output CORNER = {{{f'{quoted(CORNER)}, 2, element<float>' * is_letterboxed}}};",
        f"const bool KEEPS_ANGLES = {int(is_letterboxed)};  // a frame that is stretched does not",
        f"const double NMS_IOU = {getattr(task, 'nms_iou', 1)};",
        f"const bool NMS_AGNOSTIC = {int(getattr(task, 'nms_agnostic', False))};",
        f"const std::vector<const char*> LABELS = {{{', '.join(map(quoted, labels * classifies))}}};",
    ]
    files = {name: (HERE / name).read_text("utf-8") for name in ("parser.cpp", "Makefile")}
    files["task.h"] = "\n".join([*header, ""])
    return Parser(files, labels, classifies, task.confident_from, bool(getattr(task, "prototypes", None)))
