"""Runs depthai 3's own detection parser on this machine, set up by an archive alone. It looks for no device."""

import datetime
from pathlib import Path
from typing import Dict, List

import depthai as dai
import numpy as np

SECONDS = 30


def decode(archive: str, frames: List[Dict[str, str]], confidences: List[float]) -> List[List[List[float]]]:
    """For each frame, whose tensors are .npy files: rows of class, score, and normalised corners."""
    opened, results = dai.NNArchive(Path(archive)), []
    for tensors, confidence in zip(frames, confidences):
        with dai.Pipeline(createImplicitDevice=False) as pipeline:
            parser = pipeline.create(dai.node.DetectionParser)
            parser.setRunOnHost(True)
            parser.setNNArchive(opened)
            parser.setConfidenceThreshold(confidence)
            inputs, outputs = parser.input.createInputQueue(), parser.out.createOutputQueue()
            pipeline.start()
            message = dai.NNData()
            message.setTransformation(dai.ImgTransformation(*opened.getInputSize() or (1, 1)))
            for name, path in tensors.items():
                message.addTensor(name, np.load(path))
            inputs.send(message)
            answer = outputs.get(datetime.timedelta(seconds=SECONDS))
            if not isinstance(answer, dai.ImgDetections):
                raise RuntimeError("the parser gave no result")
            results.append([[d.label, d.confidence, d.xmin, d.ymin, d.xmax, d.ymax] for d in answer.detections])
    return results
