"""The stand-ins for the nodes that hold a network. edgedeploy's simulator executes the blob."""

import math
import re
from pathlib import Path
from typing import Any, ClassVar

import depthai as dai
import numpy as np
from simulated_worker import ask, no_stand_in, refuse

from .base import Running, StandIn
from .cameras import Camera
from .meter import meter
from .rig import Rig

_HIGHEST_RANK = 4  # of a tensor in depthai
_SUPERBLOB_SHAVES = 8
_OF_YOLO = re.compile("yolo|kpt_output|_masks|protos")  # the host's parser fails on these with their batch axis


def _bytes_of(blob: dai.OpenVINO.Blob) -> bytes:
    """`bytes` would take them one by one, which lasts a second for 4 MB."""
    buffer = dai.Buffer()
    buffer.setData(blob.data)
    return buffer.getData().tobytes()


class NeuralNetwork(StandIn):
    stands_for: ClassVar[type] = dai.node.NeuralNetwork
    changes_results = ("setFromModelZoo", "setModelPath")

    def __init__(self, rig: Rig) -> None:
        self._node, self._loaded = rig.add(Running), None
        self._node.work = self._infer
        self.input = self._node.createInput("in")
        self.out, self.passthrough = self._node.createOutput("out"), self._node.createOutput("passthrough")

    def build(self, input: Any, nnArchive: Any, fps: Any = None, resizeMode: Any = None) -> Any:
        if not isinstance(nnArchive, dai.NNArchive):
            no_stand_in("a model from Luxonis's zoo")
        self.setNNArchive(nnArchive)
        if isinstance(input, Camera):
            kind = nnArchive.getConfigV1().model.inputs[0].preprocessing.daiType or "BGR888p"
            mode = resizeMode or nnArchive.getInputResizeMode() or dai.ImgResizeMode.CROP
            input = input.requestOutput(nnArchive.getInputSize() or (1, 1), getattr(dai.ImgFrame.Type, kind), mode)
        input.link(self.input)
        return self

    def setNNArchive(self, nnArchive: Any, numShaves: int = _SUPERBLOB_SHAVES) -> None:
        superblob = nnArchive.getSuperBlob()
        self.setBlob(superblob.getBlobWithNumShaves(numShaves) if superblob else nnArchive.getBlob())

    def setBlob(self, blob: Any) -> None:
        artifact = _bytes_of(blob) if isinstance(blob, dai.OpenVINO.Blob) else Path(blob).read_bytes()
        with meter.at_work():
            self._loaded = ask("load", artifact)

    def setBlobPath(self, path: Any) -> None:
        self.setBlob(path)

    def _feed(self, message: Any, port: dict[str, Any]) -> Any:
        """A device reads the bytes as they lie, whatever their stride or their order."""
        data, size = message.getData(), math.prod(port["shape"]) * np.dtype(port["dtype"]).itemsize
        is_frame = isinstance(message, dai.ImgFrame)
        if len(data) < size or (is_frame and not {message.getWidth(), message.getHeight()} <= {*port["shape"]}):
            given = (
                f"a {message.getWidth()}x{message.getHeight()} {message.getType().name} frame"
                if is_frame
                else f"{len(data):,} bytes"
            )
            cause = f"the network gets {given}, and its input is {port['dtype']}{list(port['shape'])}"
            refuse("wrong-frame", f"{cause}; a camera would never answer", "give it frames of that size, as planar BGR")
        return np.frombuffer(data[:size].tobytes(), port["dtype"]).reshape(port["shape"])

    def _infer(self) -> None:
        while self._node.isRunning():
            message = self.input.get()
            if self._loaded is None or len(self._loaded[1]) != 1:
                no_stand_in("a network with no blob" if self._loaded is None else "a network with several inputs")
            assert self._loaded
            number, (port,) = self._loaded
            with meter.at_work():
                outputs = ask("run", number, {port["name"]: self._feed(message, port)})
            answer = dai.NNData()
            for name, array in outputs.items():
                array = array[0] if array.ndim == _HIGHEST_RANK and _OF_YOLO.search(name) and len(array) == 1 else array
                array = array.reshape(1, -1) if not 0 < array.ndim <= _HIGHEST_RANK else array
                answer.addTensor(name, np.ascontiguousarray(array, "float16" if array.dtype.kind == "f" else None))
            answer.setBufferMetadataFrom(message)
            if transformation := message.getTransformation():
                answer.setTransformation(transformation)
            self.out.send(answer)
            self.passthrough.send(message)


class DetectionNetwork(NeuralNetwork):
    """Its parser is depthai's own."""

    stands_for = dai.node.DetectionNetwork

    def __init__(self, rig: Rig) -> None:
        self.neuralNetwork, self.detectionParser = NeuralNetwork(rig), rig.add(dai.node.DetectionParser)
        network, parser = self.neuralNetwork, self.detectionParser
        parser.setRunOnHost(True)
        network.out.link(parser.input)
        self.input, self.passthrough, self.outNetwork, self.out = (
            network.input,
            network.passthrough,
            network.out,
            parser.out,
        )
        self.setBlob, self.getClasses = network.setBlob, parser.getClasses  # type: ignore[method-assign]
        self.setConfidenceThreshold, self.getConfidenceThreshold = (
            parser.setConfidenceThreshold,
            parser.getConfidenceThreshold,
        )

    def build(self, input: Any, nnArchive: Any, *more: Any, **keywords: Any) -> Any:
        if isinstance(input, Camera):
            return super().build(input, nnArchive, *more, **keywords)
        super().build(input, nnArchive)
        self.setConfidenceThreshold(next(iter(more), keywords.get("confidenceThreshold", 0.5)))
        return self

    def setNNArchive(self, archive: Any, numShaves: int = _SUPERBLOB_SHAVES) -> None:
        super().setNNArchive(archive, numShaves)
        self.detectionParser.setNNArchive(archive)
