"""Runs model.blob on an OAK with depthai 3.

The camera's frames go through the host, which fits them to the model exactly as it does a file's.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import Any, Dict, Iterator, Optional, Tuple

import numpy as np

# Read as depthai loads. Its remarks would land among the results, on the standard output.
os.environ.setdefault("DEPTHAI_LEVEL", "error")
os.environ.setdefault("DEPTHAI_TELEMETRY", "0")
import depthai as dai

CAMERA_SIZE = (1280, 720)
PATIENCE_SECONDS = 30


def _next(queue: dai.MessageQueue) -> Any:
    """A device that dislikes its input never answers."""
    end = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < end:
        message = queue.tryGet()
        if message is not None:
            return message
        time.sleep(0.0005)
    raise TimeoutError(f"the device gave nothing within {PATIENCE_SECONDS} s")


def _frames(queue: dai.MessageQueue) -> Iterator[Any]:
    while True:
        yield _next(queue).getCvFrame()


@contextlib.contextmanager
def connect(description: Any, address: Optional[str], camera: bool) -> Iterator[Tuple[Any, Optional[Iterator[Any]]]]:
    """Gives the function that runs the model, and the camera's BGR frames if they were asked for."""
    opened = dai.Device(dai.DeviceInfo(address)) if address else dai.Device()
    with opened:
        if opened.getPlatform() != dai.Platform.RVC2:
            raise RuntimeError(f"this is an {opened.getPlatform().name} device, and a blob runs only on RVC2")
        with dai.Pipeline(opened) as pipeline:
            network, frames = pipeline.create(dai.node.NeuralNetwork), None
            network.setBlobPath(Path(__file__).with_name("model.blob"))
            requests, answers = network.input.createInputQueue(1, True), network.out.createOutputQueue(1, True)
            if camera:
                sensor = pipeline.create(dai.node.Camera).build(dai.CameraBoardSocket.CAM_A)
                view = sensor.requestOutput(CAMERA_SIZE, dai.ImgFrame.Type.NV12, dai.ImgResizeMode.CROP)
                frames = _frames(view.createOutputQueue(1, False))  # only the newest is kept
            pipeline.start()

            def infer(frame: Any) -> Dict[str, Any]:
                message = dai.NNData()
                message.addTensor(description.device_inputs[0].graph_name, frame)
                requests.send(message)
                answer = _next(answers)
                return {
                    port.graph_name: np.asarray(answer.getTensor(port.graph_name), port.dtype).reshape(port.shape)
                    for port in description.device_outputs
                }

            yield infer, frames
