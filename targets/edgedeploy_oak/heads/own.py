"""The detection head of a build's own blob, as an NN Archive states it, after holding it against the outputs.

depthai logs a head that does not fit, and then reports nothing, or boxes in the wrong place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.graph.core import show_dims
from edgedeploy.standalone.results import label_of
from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.task import columns_of, names_of
from edgedeploy_oak.recipe_keys import Head

BOX_AND_SCORE = 5
ASSUMED_STRIDES = [8, 16, 32]
USE_AUTO = "remove head and outputs from the recipe, add --auto"


def head_keys(task: Detection, parser: str, outputs: Sequence[str]) -> dict[str, Any]:
    keys = {
        "parser": parser,
        "outputs": list(outputs),
        "classes": [label_of(task.labels, i) for i in task.class_ids or range(len(task.labels))],
    }
    return keys | {"confidence": min(max(task.min_score, 0), 1)} | ({"iou": task.nms_iou} if parser == "yolo" else {})


def _head_of_task(task: Detection, names: Sequence[str]) -> Head | None:
    """Where the outputs are as one of the parsers reads them."""
    fields = [task.boxes, task.objectness, task.scores, task.classes]
    outputs, grid = names_of(task.boxes, names), task.grid
    is_plain = not grid or not (grid.priors or grid.origin or grid.bins > 1 or grid.variances != (1, 1))
    if (
        task.angle
        or task.nms_merge
        or task.only
        or not is_plain
        or any(each and names_of(each, names) != outputs for each in fields)
    ):
        return None
    layout = [each and (columns_of(each).first, columns_of(each).activation) for each in fields]
    if not grid:
        is_ssd = layout == [(3, "none"), None, (2, "none"), (1, "none")] and task.box_format == "xyxy"
        return Head(**head_keys(task, "ssd", outputs)) if is_ssd else None
    activated, raw = [(0, "none"), (4, "none"), (5, "none"), None], [(0, "none"), (4, "sigmoid"), (5, "sigmoid"), None]
    subtypes = {
        "yolov8": task.box_format == "ltrb" and layout == [(0, "none"), None, (5, "none"), None],
        "yolov5": grid.anchors and (grid.centre, grid.size, layout) == ("doubled", "doubled_squared", activated),
        "yolov3": grid.anchors and (grid.centre, grid.size, layout) == ("sigmoid", "exp", raw),
    }
    keys = head_keys(task, "yolo", outputs) | {"anchors": grid.anchors}
    return next((Head.model_validate(keys | {"subtype": name}) for name, fits in subtypes.items() if fits), None)


def own_head(manifest: Manifest) -> Head | None:
    """The recipe's, that of `auto`, or one that follows from the task."""
    if manifest.settings.get("head"):
        return Head.model_validate(manifest.settings["head"])
    task = manifest.task
    return _head_of_task(task, [port.name for port in manifest.outputs]) if isinstance(task, Detection) else None


def described(head: Head, manifest: Manifest) -> dict[str, Any]:
    """Raises UsageError."""
    made = {port.graph_name: port for port in manifest.device_outputs}
    public = {port.name: port.graph_name for port in manifest.outputs}
    head = head if head.outputs else head.model_copy(update={"outputs": tuple(public)})
    public = {name: name for name in made} | public
    for name in head.outputs:
        if public.get(name) not in made:
            cause = "is computed on the host" if name in public else f"is not among {', '.join(map(repr, public))}"
            raise _refuse(f"output '{name}' {cause}", "list outputs of the blob under head.outputs")
    ports = [made[public[name]] for name in head.outputs]
    metadata: dict[str, Any] = {"conf_threshold": head.confidence}
    if head.classes:
        metadata |= {"classes": list(head.classes), "n_classes": len(head.classes)}
    if head.parser == "yolo":
        metadata |= _yolo(head, ports, manifest)
    elif len(made) != 1 or ports[0].shape[-1] != 7:
        raise _refuse(
            f"the ssd parser reads a single output of [1, 1, N, 7], and the blob gives {_shown(list(made.values()))}",
            USE_AUTO,
        )
    return {"parser": head.parser.upper(), "metadata": metadata, "outputs": sorted(port.graph_name for port in ports)}


def _refuse(cause: str, remedy: str) -> UsageError:
    return UsageError("bad-head", f"the recipe's head does not fit the build: {cause}", f"{remedy}, and build again")


def _shown(ports: Sequence[Port]) -> str:
    return ", ".join(f"'{port.graph_name}' {show_dims(port.shape)}" for port in ports)


def _yolo(head: Head, ports: Sequence[Port], manifest: Manifest) -> dict[str, Any]:
    frame = next((port.image for port in manifest.inputs if port.image), None)
    if frame is None:
        raise _refuse("the yolo parser needs to know the frame", "set inputs.NAME.image")
    grids = []
    for port in ports:
        shape = [size for size in port.shape if isinstance(size, int)]
        stride = frame.width // shape[-1]
        if len(shape) != 4 or (shape[0], shape[2] * stride, shape[3] * stride) != (1, frame.height, frame.width):
            raise _refuse(
                f"{_shown([port])} is not a grid of [1, channels, rows, columns] over the frame",
                USE_AUTO,
            )
        grids.append((stride, port.graph_name, shape[1]))
    strides, names, channels = map(list, zip(*sorted(grids), strict=True))
    # depthai pairs grids with strides and anchors in the order of their names, and some versions look for "yolo".
    if names != sorted(names) or not all("yolo" in name for name in names):
        renames = ", ".join(f"{name}: output{index}_yolo" for index, name in enumerate(names, 1))
        raise _refuse("the grids need names with 'yolo' that sort from fine to coarse", f"add rename: {{{renames}}}")
    anchors = [len(each) for each in head.anchors] or [1] * len(names)
    if len(anchors) != len(names):
        raise _refuse(f"it has anchors for {len(anchors)} grids, and there are {len(names)}", "correct head.anchors")
    classes = len(head.classes) or channels[0] // max(anchors[0], 1) - BOX_AND_SCORE
    if classes < 1 or channels != [count * (BOX_AND_SCORE + classes) for count in anchors]:
        raise _refuse(
            f"a grid has anchors * (5 + classes) channels, which {_shown(ports)} do not, with {anchors[0]} anchors and "
            f"{max(classes, 1)} classes",
            "correct head.classes or head.anchors",
        )
    return {
        "subtype": head.subtype,
        "n_classes": classes,
        "iou_threshold": head.iou,
        "anchors": head.anchors or None,
        "strides": strides,
        "yolo_outputs": names,
    }
