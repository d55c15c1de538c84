"""Builds and runs depthai pipelines, with either major. Tensors are .npy files, in the order of the model's ports."""

# The tests check the other branch against depthai 2's own stubs.
# mypy: always-true=DEPTHAI_3

import contextlib
import os
import time
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

import depthai as dai
import numpy as np

DEPTHAI_3 = not getattr(dai, "__version__", "").startswith("2.")
IN_FLIGHT = 4  # keeps both inference threads busy while tensors travel
WARM_UP = 3
HIGHEST_RANK = 4  # of a tensor in depthai 3. The device reads only the bytes

Json = Dict[str, Any]


class Link(NamedTuple):
    """The host's ends of a running pipeline."""

    senders: List[Callable[[dai.ADatatype], object]]  # one for each input
    poll: Callable[[], Optional[dai.ADatatype]]


def _frame_type(frame: Json) -> Any:
    return getattr(dai.ImgFrame.Type, {"bgr": "BGR888p", "rgb": "RGB888p", "gray": "GRAY8"}[frame["color"]])


def _view(frame: Json) -> Tuple[int, int]:
    """The smallest whole 16:9 view that covers the frame."""
    width, height = (round(frame[side] / frame["crop_share"]) for side in ("width", "height"))
    units = min(max(-(-width // 32), -(-height // 18)), 60)
    return 32 * units, 18 * units


def _network(pipeline: dai.Pipeline, model: Json) -> dai.node.NeuralNetwork:
    network = pipeline.create(dai.node.NeuralNetwork)
    network.setBlobPath(model["blob"])
    return network


def _entries(network: dai.node.NeuralNetwork, model: Json) -> List[dai.Node.Input]:
    """Where the host's tensors go in. A named input would otherwise keep only the newest, and lose requests."""
    entries = [network.inputs[port["name"]] for port in model["inputs"]] if model["inputs"][1:] else [network.input]
    for entry in entries:
        _queue(entry, IN_FLIGHT, blocking=True)
    return entries


def _queue(entry: dai.Node.Input, size: int, blocking: bool) -> None:
    entry.setBlocking(blocking)
    if DEPTHAI_3:
        entry.setMaxSize(size)
    else:
        entry.setQueueSize(size)


def _take_newest(entry: dai.Node.Input) -> None:
    """A slow reader then skips frames, and does not fall behind the camera."""
    _queue(entry, 1, blocking=False)


if DEPTHAI_3:

    def _identity(info: dai.DeviceInfo) -> str:
        return info.getDeviceId()

    def _frames(pipeline: dai.Pipeline, frame: Json) -> dai.Node.Output:
        """The camera itself pads only with black."""
        camera = pipeline.create(dai.node.Camera).build(dai.CameraBoardSocket.CAM_A)
        size, mode = (frame["width"], frame["height"]), frame["resize"].upper()
        if "region" not in frame and (mode != "LETTERBOX" or not frame["fill"]):
            return camera.requestOutput(size, _frame_type(frame), getattr(dai.ImgResizeMode, mode))
        resize = pipeline.create(dai.node.ImageManip)
        if "region" in frame:
            left, top, right, bottom = (round(share * side) for share, side in zip(frame["region"], _view(frame) * 2))
            resize.initialConfig.addCrop(left, top, right - left, bottom - top)
            resize.initialConfig.setOutputSize(*size, dai.ImageManipConfig.ResizeMode.STRETCH)
        else:
            resize.initialConfig.setOutputSize(*size, dai.ImageManipConfig.ResizeMode.LETTERBOX)
            resize.initialConfig.setBackgroundColor(frame["fill"], frame["fill"], frame["fill"])
        resize.initialConfig.setFrameType(_frame_type(frame))
        resize.setMaxOutputFrameSize(3 * size[0] * size[1])
        camera.requestOutput(_view(frame), _frame_type(frame), dai.ImgResizeMode.CROP).link(resize.inputImage)
        _take_newest(resize.inputImage)
        return resize.out

    @contextlib.contextmanager
    def _connect(device: str, model: Json, frame: Optional[Json]) -> Iterator[Link]:
        opened = dai.Device(dai.DeviceInfo(device))
        with opened:
            if opened.getPlatform() != dai.Platform.RVC2:
                raise RuntimeError(f"{device} is an {opened.getPlatform().name} device, and a blob runs only on RVC2")
            with dai.Pipeline(opened) as pipeline:
                network, queues = _network(pipeline, model), []
                if frame:
                    _frames(pipeline, frame).link(network.input)
                    _take_newest(network.input)
                else:  # the default queue drops messages
                    queues = [entry.createInputQueue(IN_FLIGHT, True) for entry in _entries(network, model)]
                results = network.out.createOutputQueue(IN_FLIGHT, not frame)
                pipeline.start()
                yield Link([queue.send for queue in queues], results.tryGet)

    def _pack(name: str, array: Any) -> dai.NNData:
        message = dai.NNData()
        message.addTensor(name, array if array.ndim <= HIGHEST_RANK else array.reshape(1, -1))
        return message

    def _unpack(message: dai.NNData, port: Json) -> Any:
        return message.getTensor(port["name"])

else:

    def _identity(info: dai.DeviceInfo) -> str:
        return info.getMxId()

    def _link_camera(pipeline: dai.Pipeline, network: dai.node.NeuralNetwork, frame: Json) -> None:
        width, height = frame["width"], frame["height"]
        camera = pipeline.create(dai.node.ColorCamera)
        camera.setResolution(dai.ColorCameraProperties.SensorResolution.THE_1080_P)
        camera.setPreviewSize(*_view(frame))
        camera.setInterleaved(False)
        camera.setColorOrder(dai.ColorCameraProperties.ColorOrder.BGR)
        resize = pipeline.create(dai.node.ImageManip)
        if frame["resize"] == "letterbox":
            resize.initialConfig.setResizeThumbnail(width, height, frame["fill"], frame["fill"], frame["fill"])
        else:
            resize.initialConfig.setResize(width, height)
            resize.initialConfig.setKeepAspectRatio(frame["resize"] == "crop" and "region" not in frame)
        if "region" in frame:
            resize.initialConfig.setCropRect(*frame["region"])
        resize.initialConfig.setFrameType(_frame_type(frame))
        resize.setMaxOutputFrameSize(3 * width * height)
        camera.preview.link(resize.inputImage)
        resize.out.link(network.input)
        _take_newest(resize.inputImage)
        _take_newest(network.input)

    @contextlib.contextmanager
    def _connect(device: str, model: Json, frame: Optional[Json]) -> Iterator[Link]:
        pipeline = dai.Pipeline()
        streams: List[str] = []
        network = _network(pipeline, model)
        if frame:
            _link_camera(pipeline, network, frame)
        else:
            for port, entry in zip(model["inputs"], _entries(network, model)):
                streams.append(f"in{len(streams)}")
                source = pipeline.create(dai.node.XLinkIn)
                source.setStreamName(streams[-1])
                source.setMaxDataSize(int(np.prod(port["shape"])) * np.dtype(port["dtype"]).itemsize + 1024)
                source.setNumFrames(IN_FLIGHT)
                source.out.link(entry)
        sink = pipeline.create(dai.node.XLinkOut)
        sink.setStreamName("out")
        network.out.link(sink.input)
        with dai.Device(pipeline, dai.DeviceInfo(device)) as opened:
            queues = [opened.getInputQueue(name, IN_FLIGHT, True) for name in streams]
            yield Link([queue.send for queue in queues], opened.getOutputQueue("out", IN_FLIGHT, not frame).tryGet)

    def _pack(name: str, array: Any) -> dai.NNData:
        # setLayer casts any array to uint8. Only Python floats become FP16, and other types go as their bytes.
        message, flat = dai.NNData(), array.reshape(-1)
        message.setLayer(name, flat.tolist() if array.dtype == np.float16 else flat.view(np.uint8))
        return message

    def _unpack(message: dai.NNData, port: Json) -> Any:
        if port["dtype"] == "float16":
            return message.getLayerFp16(port["name"])
        return (message.getLayerInt32 if port["dtype"] == "int32" else message.getLayerUInt8)(port["name"])

    def _detector(pipeline: dai.Pipeline, parser: Json) -> dai.node.DetectionNetwork:
        if "classes" not in parser:
            return pipeline.create(dai.node.MobileNetDetectionNetwork)
        network = pipeline.create(dai.node.YoloDetectionNetwork)
        network.setNumClasses(parser["classes"])
        network.setCoordinateSize(4)
        network.setAnchors(parser["anchors"])
        network.setAnchorMasks(parser["masks"])
        network.setIouThreshold(parser["iou"])
        return network

    def package(blob: str, frame: Json, parser: Optional[Json], script: str, name: str, path: str) -> None:
        """Writes a standalone application. It needs no device."""
        pipeline = dai.Pipeline()
        if parser:
            network: Any = _detector(pipeline, parser)
            network.setConfidenceThreshold(parser["confidence"])
            network.setBlobPath(blob)
        else:
            network = _network(pipeline, {"blob": blob})
        _link_camera(pipeline, network, frame)
        server = pipeline.create(dai.node.Script)
        server.setProcessor(dai.ProcessorType.LEON_CSS)  # the core that has the network stack
        server.setScript(script, "server")
        network.out.link(server.inputs["results"])
        _take_newest(server.inputs["results"])
        data = dai.DeviceBootloader.createDepthaiApplicationPackage(pipeline, compress=True, applicationName=name)
        with open(path, "wb") as file:  # the SDK's own save call fails in silence
            file.write(bytes(data))


def devices() -> List[Json]:
    return [
        {"id": _identity(info), "name": info.name, "platform": info.platform.name, "state": info.state.name}
        for info in dai.Device.getAllConnectedDevices()
    ]


def greet(device: str) -> None:
    """Raises unless the device can be opened."""
    dai.Device(dai.DeviceInfo(device)).close()


def _messages(model: Json, feed: List[str]) -> List[dai.NNData]:
    return [_pack(port["name"], np.load(path)) for port, path in zip(model["inputs"], feed)]


def _send(link: Link, messages: List[dai.NNData]) -> None:
    for send, message in zip(link.senders, messages):
        send(message)


def _receive(link: Link, seconds: float) -> dai.NNData:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        message = link.poll()
        if isinstance(message, dai.NNData):
            return message
        time.sleep(0.0001)
    raise TimeoutError(f"the device gave no result within {seconds:g} s")


def _save(message: dai.NNData, model: Json, stem: str) -> List[str]:
    paths = []
    for index, port in enumerate(model["outputs"]):
        array = np.asarray(_unpack(message, port), port["dtype"])
        if array.size != np.prod(port["shape"]):
            raise RuntimeError(f"the device gave {array.size} values for '{port['name']}', which is {port['shape']}")
        paths.append(f"{stem}-{index}.npy")
        np.save(paths[-1], array.reshape(port["shape"]))
    return paths


def run(device: str, model: Json, feeds: List[List[str]], folder: str, seconds: float) -> List[List[str]]:
    results = []
    with _connect(device, model, None) as link:
        for index, feed in enumerate(feeds):
            _send(link, _messages(model, feed))
            results.append(_save(_receive(link, seconds), model, os.path.join(folder, f"out-{index}")))
    return results


def bench(device: str, model: Json, feed: List[str], runs: int, seconds: float) -> Json:
    messages, latencies = _messages(model, feed), []
    with _connect(device, model, None) as link:
        for _ in range(WARM_UP + runs):
            start = time.perf_counter()
            _send(link, messages)
            _receive(link, seconds)
            latencies.append(1000 * (time.perf_counter() - start))
        start, in_flight = time.perf_counter(), min(IN_FLIGHT, runs)
        for step in range(runs + in_flight):
            if step >= in_flight:
                _receive(link, seconds)
            if step < runs:
                _send(link, messages)
        throughput = runs / (time.perf_counter() - start)
    return {"latencies_ms": latencies[WARM_UP:], "throughput": throughput, "in_flight": in_flight}


def stream(
    device: str, model: Json, frame: Json, folder: str, seconds: float, progress: Callable[[List[str]], None]
) -> None:
    """Hands a result over whenever the host has left the file `next` in the folder, until it leaves `stop`."""
    request = os.path.join(folder, "next")
    with _connect(device, model, frame) as link:
        while not os.path.exists(os.path.join(folder, "stop")):
            message = _receive(link, seconds)
            if os.path.exists(request):
                os.remove(request)
                progress(_save(message, model, os.path.join(folder, "out")))
