"""The blob that a package holds, with its head: the build's own where that serves, and else one compiled for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from edgedeploy.contracts.manifest import Estimate, Port, frame_size
from edgedeploy.graph import FLOAT, Builder, Decline, Graph, Value, placeholder, traits
from edgedeploy.packaging.tail import AfterArtifact
from edgedeploy.samples.frames import as_pictures
from edgedeploy.standalone.transform import LUMA, arrange
from edgedeploy.support.errors import UsageError
from edgedeploy.support.progress import progress
from edgedeploy.tasks.decoder import ORIGIN
from edgedeploy.tasks.kinds.detection import Detection
from edgedeploy.tasks.outputs import Outputs, Table
from edgedeploy_myriad import recompile
from edgedeploy_myriad.compiling.extending import Front, extended
from edgedeploy_oak.heads.detectors import detector_ending, needs_classes
from edgedeploy_oak.heads.ending import Ending
from edgedeploy_oak.heads.other_kinds import ENDINGS
from edgedeploy_oak.heads.own import described, own_head
from edgedeploy_oak.recipe_keys import Head

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

Json = dict[str, Any]


@dataclass(frozen=True)
class ParsedBlob:
    data: bytes
    inputs: Sequence[Port]  # a frame's has its `image`
    outputs: Sequence[Port]
    for_shaves: Callable[[int], bytes]
    estimate: Estimate | None
    head: Json | None = None
    is_the_builds: bool = True  # it has the build's outputs


def own_blob(build: Build, head: Json | None = None) -> ParsedBlob:
    manifest = build.manifest
    frames = {port.graph_name: port.image for port in manifest.inputs}
    inputs = [port.model_copy(update={"image": frames.get(port.graph_name)}) for port in manifest.device_inputs]
    data = (build.folder / "model.blob").read_bytes()
    return ParsedBlob(data, inputs, manifest.device_outputs, partial(recompile, build), manifest.estimate, head)


def _from_planar_bgr(port: Port) -> Front | None:
    """ImageManip pads the rows of a grey frame, garbles planar RGB that it makes from planar BGR, and has no batch."""
    image, batch = port.image, port.shape[0]
    assert image and isinstance(batch, int)
    if (image.color, image.layout, batch) == ("bgr", "nchw", 1):
        return None
    mixes = {"rgb": np.eye(3)[::-1], "gray": np.array([LUMA[::-1]])}

    def convert(op: Builder, frame: Value) -> Value:
        frame = op.Conv(frame, mixes[image.color][..., None, None].astype(FLOAT)) if image.color in mixes else frame
        frame = op.Tile(frame, [batch, 1, 1, 1]) if batch > 1 else frame
        return op.move_axis(frame, 1, 3) if image.layout == "nhwc" else frame

    return Front(placeholder(port.graph_name, "uint8", (1, 3, image.height, image.width)), convert)


def compiled_blob(build: Build, ending: Graph | None, head: Json | None, *, for_camera: bool) -> ParsedBlob:
    """With `for_camera`, it takes one planar BGR frame. Raises Decline."""
    own, feed = own_blob(build, head), build.prepare(build.sample()[0])
    inputs, front = own.inputs, _from_planar_bgr(own.inputs[0]) if for_camera else None
    if not front and not ending:
        return own
    if front and (image := (port := inputs[0]).image):
        feed = {
            port.graph_name: arrange(as_pictures(feed[port.graph_name][:1], image.color, image.layout), "bgr", "nchw")
        }
        image = image.model_copy(update={"color": "bgr", "layout": "nchw"})
        inputs = [port.model_copy(update={"shape": front.frame.shape, "image": image})]
    purpose = "that ends in what depthai's parser reads" if ending else "that takes the camera's planar BGR frames"
    progress(f"Compiling a blob of {build.manifest.name} {purpose}")
    compile_for = partial(extended, build, front, ending, feed)
    data, made = compile_for()
    return ParsedBlob(data, inputs, made.outputs, lambda count: compile_for(count)[0], made.estimate, head, not ending)


def is_written(build: Build) -> bool:
    """Whether the recipe itself describes the head, and so asks for that parser as it is."""
    return bool(build.manifest.settings.get("head") and not build.manifest.settings.get("auto"))


def _fitting_head(build: Build, task: Detection) -> tuple[Head, Json] | None:
    """That of the build's own blob, if it gives all that the task does, and the blob has no other output."""
    head, manifest = own_head(build.manifest), build.manifest
    if head is None or task.keypoints or task.prototypes or task.angle or task.only:
        return None
    with contextlib.suppress(UsageError):
        stated = described(head, manifest)
        assert build.decoder
        columns = None if task.classes else len(task.class_ids) or build.decoder.class_count
        if len(stated["outputs"]) == len(manifest.device_outputs) and columns in (
            None,
            stated["metadata"].get("n_classes"),
        ):
            return head, stated
    return None


def _read_as_it_is(ending: Ending, after: AfterArtifact) -> list[str] | None:
    """The blob's own output, where the parser's tensor has the same numbers in a shape that it takes too."""
    (wanted, *more), own = ending.read.values(), {value: name for name, value in after.inputs.items()}
    value = wanted
    while node := value.made_by(*traits.RESHAPING):
        value = node.inputs[0]
    if more or ending.others or value not in own:
        return None
    sizes = [[size for size in each.shape if size > 1] for each in (value, wanted)]
    takes_any_shape = ending.parser in ("ClassificationParser", "EmbeddingsParser", "MapOutputParser")
    return [own[value]] if value.shape == wanted.shape or (takes_any_shape and sizes[0] == sizes[1]) else None


def parsed_blob(build: Build, *, for_camera: bool, is_final: bool) -> ParsedBlob:
    """Raises Decline if no parser can serve. Unless `is_final`, a detector's results may still need their NMS."""
    manifest, task = build.manifest, build.manifest.task
    if is_final and is_written(build) and (written := own_head(manifest)):
        return compiled_blob(build, None, described(written, manifest), for_camera=for_camera)
    if task is None or frame_size(manifest.inputs) is None:
        raise Decline("the build has no task" if task is None else "the build takes no picture")
    if any(port.shape[0] != 1 for port in manifest.inputs if port.image):
        raise Decline("depthai's parsers take no batch")
    after = AfterArtifact(build)
    with Builder().at(ORIGIN) as op:
        if not isinstance(task, Detection):
            ending = ENDINGS[task.kind](op, task, after.outputs(op))
        elif fitting := _fitting_head(build, task):
            head, stated = fitting
            as_parsed = task.model_copy(update={"nms_iou": stated["metadata"].get("iou_threshold", 1)})
            if not is_final or not needs_classes(as_parsed, stated["metadata"].get("n_classes")):
                return compiled_blob(build, None, stated, for_camera=for_camera)
            # Straight from the grids, since the source's own outputs may lie behind an NMS that only the host can run.
            names = stated["metadata"]["yolo_outputs"]
            tables = {name: Table(after.tensor(name), after.tensor(name).shape) for name in names}
            keys = head.model_copy(update={"outputs": tuple(names)}).as_task()
            grids = Outputs(op, tables, frame_size(manifest.inputs))
            ending = detector_ending(op, Detection.model_validate(keys), grids, is_final=True)
        else:
            ending = detector_ending(op, task, after.outputs(op), is_final=is_final)
    if names := _read_as_it_is(ending, after):
        return compiled_blob(build, None, ending.head(names), for_camera=for_camera)
    graph = Graph(after.inputs, {**ending.read, **(ending.others or {})})
    return compiled_blob(build, graph, ending.head(list(ending.read)), for_camera=for_camera)


def script_iou(task: Any, blob: ParsedBlob) -> float | None:
    """For a blob that is not final: the IoU of the NMS that a script must do in place of the parser's, if any."""
    metadata = blob.head["metadata"] if blob.head else {}
    as_parsed = task.model_copy(update={"nms_iou": metadata.get("iou_threshold", 1)})
    is_needed = blob.head and (task.nms_merge or needs_classes(as_parsed, metadata.get("n_classes")))
    return as_parsed.nms_iou if is_needed else None
