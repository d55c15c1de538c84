"""Runs depthai 3's own parsers on this machine, set up by an archive alone. It looks for no device."""

import datetime
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import depthai as dai
import numpy as np

SECONDS = 30
Json = Dict[str, Any]


def _parser(pipeline: dai.Pipeline, head: Any) -> Any:
    """As depthai-nodes' ParsingNeuralNetwork finds it."""
    name = "DetectionParser" if head.parser in ("YOLO", "SSD") else head.parser
    return pipeline.create(getattr(dai.node, name, None) or getattr(dai.beta.node, name))


def _detections(message: dai.ImgDetections, size: Tuple[int, int]) -> List[Json]:
    instances = message.getCvSegmentationMask() if message.getSegmentationMaskWidth() else None
    found = []
    for index, each in enumerate(message.detections):
        box = np.multiply([each.xmin, each.ymin, each.xmax, each.ymax], size * 2).clip(0, size * 2)
        found.append({"class": each.label, "score": each.confidence, "box": box.tolist()})
        if each.getKeypoints():
            found[-1]["keypoints"] = [[point.x * size[0], point.y * size[1]] for point in each.getKeypoints2f()]
        if instances is not None:
            found[-1]["mask_area"] = float((instances == index).mean() * size[0] * size[1])
    return found


def _entry(message: Any, head: Any, size: Tuple[int, int]) -> Json:
    """In the frame's pixels, with the keys of `predict`."""
    if isinstance(message, dai.ImgDetections):
        return {"detections": _detections(message, size)}
    if isinstance(message, dai.SegmentationMask):
        classes, counts = np.unique(message.getCvMask(), return_counts=True)
        areas = counts / counts.sum() * size[0] * size[1]
        return {"segments": [{"class": int(each), "mask_area": float(area)} for each, area in zip(classes, areas)]}
    if isinstance(message, dai.NNData):
        return {"embedding": np.asarray(message.getTensor(head.outputs[0])).ravel().tolist()}
    if head.parser == "KeypointParser":
        return {"keypoints": [[point.x * size[0], point.y * size[1]] for point in message.getPoints2f()]}
    if head.parser == "MapOutputParser":
        return {"depth": {"min": float(message.getMap().min()), "max": float(message.getMap().max())}}
    if head.parser == "ClassificationSequenceParser":
        return {"text": "".join(message.classes)}
    return {
        "classes": [{"label": label, "score": float(score)} for label, score in zip(message.classes, message.scores)]
    }


def parse(archive: str, frames: List[Dict[str, str]], confidences: List[Optional[float]]) -> List[Json]:
    """Each frame's tensors are .npy files."""
    opened, results = dai.NNArchive(Path(archive)), []
    head, size = opened.getHeadConfig(), opened.getInputSize() or (1, 1)
    for tensors, confidence in zip(frames, confidences):
        with dai.Pipeline(createImplicitDevice=False) as pipeline:
            parser = _parser(pipeline, head)
            parser.setRunOnHost(True)
            parser.setNNArchive(opened)
            if confidence is not None:
                parser.setConfidenceThreshold(confidence)
            inputs, outputs = parser.input.createInputQueue(), parser.out.createOutputQueue()
            pipeline.serializeToJson(False)  # stand_ins/patches.py has the reason
            pipeline.start()
            message = dai.NNData()
            message.setTransformation(dai.ImgTransformation(*size))
            for name, path in tensors.items():  # the YOLO parser takes a grid only without its batch axis
                message.addTensor(name, np.load(path)[0 if head.parser == "YOLO" else ...])
            inputs.send(message)
            answer = outputs.get(datetime.timedelta(seconds=SECONDS))
            if answer is None:
                raise RuntimeError("the parser gave no result")
            results.append(_entry(answer, head, size))
    return results
