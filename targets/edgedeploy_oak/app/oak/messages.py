"""From the device's messages to entries, and from the host's detections to messages."""

from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import depthai as dai
import numpy as np
from standalone.results import results_of
from standalone.transform import fit

PATIENCE = timedelta(seconds=30)
Entry = dict[str, Any]
Size = tuple[int, int]


def next_in(queue: dai.MessageQueue) -> Any:
    """A device that dislikes its input never answers."""
    message = queue.get(PATIENCE)
    if message is None:
        raise TimeoutError(f"the device gave nothing within {PATIENCE.seconds} s")
    return message


def best_first(detections: list[Any]) -> list[Any]:
    return sorted(detections, key=lambda each: -each.confidence)


def _decoded(detections: list[Any], task: Any) -> dict[str, Any]:
    """As the task's decode graph gives them."""
    rows = [(each.xmin, each.ymin, each.xmax, each.ymax, each.confidence, each.label) for each in detections]
    table = np.array(rows).reshape(1, -1, 6)
    tensors = {"boxes": table[..., :4], "scores": table[..., 4], "classes": table[..., 5]}
    if task.class_ids:  # the parser numbers the columns of the scores
        tensors["classes"] = np.take(task.class_ids, table[..., 5].astype(int))
    if task.keypoints and detections:
        points = [
            [(k.imageCoordinates.x, k.imageCoordinates.y, k.confidence) for k in each.getKeypoints()]
            for each in detections
        ]
        tensors["keypoints"] = np.array(points)[None, ..., : task.keypoint_size]
    return tensors


def entry_of(message: Any, model: Any, size: Size, min_score: float) -> Entry:
    """In the pixels of the picture or the crop that the model saw, which has this size."""
    about = model.about
    if isinstance(message, dai.NNData):
        ports = about.device_outputs
        tensors = {
            each.graph_name: np.asarray(message.getTensor(each.graph_name)).reshape(each.shape) for each in ports
        }
        return model.entry(tensors, size, min_score)
    task = SimpleNamespace(**{**vars(about.task), "nms_iou": 1, "nms_merge": False})  # the device has selected them
    return results_of(task, _decoded(best_first(message.detections), task), fit(size, about.frame), 0)[0].entry()


def normalised_boxes(found: list[Entry], size: Size, image: Any) -> Any:
    """[count, 4], in the frame that a picture of this size is fitted to."""
    corners = fit(size, image).forward(np.reshape([each["box"] for each in found], (-1, 2)))
    return (corners / (image.width, image.height)).reshape(-1, 4)


def as_message(found: list[Entry], boxes: Any, like: Any) -> dai.ImgDetections:
    """`like` is a message about the frame that the `boxes` are normalised to."""
    message, detections = dai.ImgDetections(), []
    for each, box in zip(found, boxes.tolist()):
        detections.append(detection := dai.ImgDetection())
        detection.label, detection.confidence = each["class"], each["score"]
        detection.setOuterBoundingBox(*box)
    message.detections = detections
    message.setBufferMetadataFrom(like)
    message.setTransformation(like.getTransformation())
    return message
