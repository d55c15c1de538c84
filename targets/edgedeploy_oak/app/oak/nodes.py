"""The parts of the pipeline that take more than a node or two. Only `newest` drops frames, so all streams keep step."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import depthai as dai
from standalone import geometry

from .messages import Size
from .scripts import warps

Output = dai.Node.Output
SCRIPTS = Path(__file__).with_name("scripts")
IN_FLIGHT = 4  # frames that may wait beside the network, for the results that belong to them
HALF_A_FRAME = timedelta(milliseconds=17)  # by which the times of a colour frame and its depth may differ


def feed(output: Output, entry: dai.Node.Input, size: int = IN_FLIGHT) -> None:
    """A link that loses nothing."""
    entry.setBlocking(True)
    entry.setMaxSize(size)
    output.link(entry)


def newest(pipeline: dai.Pipeline, *streams: Output) -> list[Output]:
    """The streams in step. Where the networks are slower than the camera, older frames are dropped here."""
    sync, apart = pipeline.create(dai.node.Sync), pipeline.create(dai.node.MessageDemux)
    sync.setSyncThreshold(HALF_A_FRAME)
    for index, stream in enumerate(streams):
        stream.link(sync.inputs[str(index)])
    apart.input.setBlocking(False)
    apart.input.setMaxSize(1)
    sync.out.link(apart.input)
    return [apart.outputs[str(index)] for index in range(len(streams))]


def archive(model: Any) -> dai.NNArchive:
    return dai.NNArchive(model.folder / "model.tar.xz")


def _script(pipeline: dai.Pipeline, files: list[Path], function: str, *arguments: Any) -> dai.node.Script:
    script, call = pipeline.create(dai.node.Script), f"{function}(node, *{arguments!a})"
    script.setScript("\n".join([*(each.read_text("utf-8") for each in files), call]), function)
    return script


def _manips(pipeline: dai.Pipeline, frames: Output, sizes: list[Size]) -> list[dai.node.ImageManip]:
    manips = [pipeline.create(dai.node.ImageManip) for _ in sizes]
    for manip, (width, height) in zip(manips, sizes):
        manip.setMaxOutputFrameSize(3 * width * height)
        feed(frames, manip.inputImage, 1)
        frames = manip.out
    return manips


def fit(pipeline: dai.Pipeline, frames: Output, size: Size, model: Any) -> Output:
    """The whole view, as `frame` in the model's model.json describes."""
    image = model.about.frame
    placed = geometry.placement(size, image)
    steps = warps.warps(
        (0j, complex(size[0]), size[1] * 1j), placed, image, warps.samples(size, placed[0], image), None
    )
    manips = _manips(pipeline, frames, [step[2] for step in steps])
    for manip, step in zip(manips, steps):
        warps.configure(manip.initialConfig, step)
    return manips[-1].out


def crop(
    pipeline: dai.Pipeline, frames: Output, size: Size, model: Any, objects: Output, detector: Any | None = None
) -> Output:
    """A fitted frame for each of the `objects`: the detections of a `detector`, or else windows from the host."""
    image, crops = model.about.frame, dict(vars(model.crops))
    if detector:
        crops["labels"] = model.about.parser_labels
    frame = (image.width, image.height)
    counts = warps.samples((2 * frame[0], 2 * frame[1]), frame, image)  # a crop's size is not known yet
    files = [Path(geometry.__file__), SCRIPTS / "warps.py", SCRIPTS / "crop.py"]
    script = _script(
        pipeline, files, "send_crops", size, counts, vars(image), crops, detector and vars(detector.about.frame)
    )
    feed(objects, script.inputs["objects"])
    feed(frames, script.inputs["frames"])
    largest = warps.warps((0j, 1 + 0j, 1j), (frame, (0, 0)), image, counts, model.crops.fill)
    manips = _manips(pipeline, script.outputs["copies"], [step[2] for step in largest])
    for index, manip in enumerate(manips):
        manip.inputConfig.setWaitForMessage(True)
        feed(script.outputs[f"config{index}"], manip.inputConfig)
    return manips[-1].out


def select(pipeline: dai.Pipeline, network: dai.node.DetectionNetwork, model: Any, min_score: float) -> Output:
    """The detections from `min_score` up. A Script does the NMS where the parser's own would give other ones."""
    task, iou = model.about.task, model.about.script_iou
    merge_from = task.min_score if task.nms_merge else None
    network.setConfidenceThreshold(min_score if merge_from is None else min(min_score, merge_from))
    if iou is None:
        return network.out
    network.detectionParser.setIouThreshold(1)
    script = _script(
        pipeline, [SCRIPTS / "suppress.py"], "send_survivors", iou, task.nms_agnostic, merge_from, min_score
    )
    feed(network.out, script.inputs["candidates"])
    return script.outputs["survivors"]


class FromHost(dai.node.ThreadedHostNode):
    """Whatever the host gives to `out.send` goes to the nodes that are linked to it."""

    def __init__(self) -> None:
        super().__init__()
        self.out = self.createOutput()

    def run(self) -> None:
        pass
