"""The stand-ins for the device, its cameras and stereo."""

from types import SimpleNamespace
from typing import Any

import cv2
import depthai as dai
import numpy as np
from simulated_worker import ask, no_stand_in

from .base import StandIn
from .rig import Rig

Size = tuple[int, int]
Socket, Type, Resize = dai.CameraBoardSocket, dai.ImgFrame.Type, dai.ImgResizeMode
_CAMERAS = ask("cameras")
_SOCKETS = [Socket.CAM_A, Socket.CAM_B, Socket.CAM_C]


class Device(StandIn):
    """Their ids are 0, 1 and so on. Any other address stands for the first that is free."""

    stands_for = dai.Device
    _open: dict[int, "Device"] = {}  # noqa: RUF012

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        given = next(iter((*arguments, *keywords.values())), "")
        name = (given.deviceId or given.name) if isinstance(given, dai.DeviceInfo) else given
        known = [index for index in range(len(_CAMERAS)) if str(index) == name] or range(len(_CAMERAS))
        self.index = next((index for index in known if self._open.setdefault(index, self) is self), -1)
        if self.index < 0:
            raise RuntimeError(f"No available devices: all {len(_CAMERAS)} that are simulated are in use")
        self.camera = _CAMERAS[self.index]

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.isClosed():
            del self._open[self.index]

    def isClosed(self) -> bool:
        return self._open.get(self.index) is not self

    @classmethod
    def getAllAvailableDevices(cls) -> list[dai.DeviceInfo]:
        return [each for index, each in enumerate(cls.getAllConnectedDevices()) if index not in cls._open]

    @staticmethod
    def getAllConnectedDevices() -> list[dai.DeviceInfo]:
        return [dai.DeviceInfo(str(index)) for index in range(len(_CAMERAS))]

    def getDeviceId(self) -> str:
        return str(self.index)

    def getDeviceInfo(self) -> dai.DeviceInfo:
        return dai.DeviceInfo(self.getDeviceId())

    def getPlatform(self) -> dai.Platform:
        return dai.Platform.RVC2

    def getPlatformAsString(self) -> str:
        return self.getPlatform().name

    def getConnectedCameras(self) -> list[dai.CameraBoardSocket]:
        return _SOCKETS

    def getConnectedCameraFeatures(self) -> list[Any]:
        """Each sensor has the video's size, and no other mode."""
        width, height = self.camera["size"]
        return [SimpleNamespace(socket=each, width=width, height=height, configs=[]) for each in _SOCKETS]


def _frame(pixels: Any, kind: Any, transformation: dai.ImgTransformation) -> dai.ImgFrame:
    frame = dai.ImgFrame()
    frame.setCvFrame(np.ascontiguousarray(pixels), kind)
    frame.setTransformation(transformation)
    return frame


def _resized(pixels: Any, lens: dai.ImgTransformation, size: Size, mode: Any) -> Any:
    """`lens` is changed to suit."""
    source = np.array(pixels.shape[1::-1])
    if tuple(source) == size:
        return pixels
    ratios = size / source
    ratio = ratios if mode == Resize.STRETCH else ratios.max() if mode == Resize.CROP else ratios.min()
    width, height = np.rint(source * ratio).astype(int).tolist()
    pixels, (left, top) = (
        cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA),
        abs(np.subtract(size, (width, height))) // 2,
    )
    lens.addScale(width / source[0], height / source[1])
    if mode != Resize.LETTERBOX:
        lens.addCrop(left, top, *size)
        return pixels[top : top + size[1], left : left + size[0]]
    margins = top, size[1] - height - top, left, size[0] - width - left
    lens.addPadding(*margins)
    return cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT)


class Camera(StandIn):
    stands_for = dai.node.Camera
    changes_results = ("setImageOrientation", "setMockIsp")

    def __init__(self, rig: Rig) -> None:
        self._rig, self._socket = rig, Socket.CAM_A
        self.initialControl, self.inputControl = dai.CameraControl(), rig.sink()

    def build(self, boardSocket: Any = Socket.AUTO, sensorResolution: Any = None, sensorFps: Any = None) -> "Camera":
        self._socket = Socket.CAM_A if boardSocket == Socket.AUTO else boardSocket
        return self

    def getBoardSocket(self) -> Any:
        return self._socket

    def requestOutput(
        self,
        size: Size,
        type: Any = None,
        resizeMode: Any = Resize.CROP,
        fps: Any = None,
        enableUndistortion: Any = None,
    ) -> dai.Node.Output:
        if not isinstance(size, (tuple, list)):
            no_stand_in("Camera.requestOutput with a capability")
        kind = type or (Type.NV12 if self._socket == Socket.CAM_A else Type.GRAY8)

        def picture(pixels: Any, depth: Any) -> dai.ImgFrame:
            pixels = _resized(pixels, lens := self._rig.lens(), (size[0], size[1]), resizeMode)
            return _frame(
                cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if kind in (Type.GRAY8, Type.RAW8) else pixels, kind, lens
            )

        return self._rig.stream(picture)

    def requestFullResolutionOutput(
        self, type: Any = None, fps: Any = None, useHighestResolution: bool = False
    ) -> dai.Node.Output:
        return self.requestOutput(tuple(self._rig.device.camera["size"]), type)


class StereoDepth(StandIn):
    """It gives the maps of --depth, which are aligned with the video; or else measures nothing."""

    stands_for = dai.node.StereoDepth

    def __init__(self, rig: Rig) -> None:
        self._rig, self._size = rig, tuple(rig.device.camera["size"])
        self.left, self.right, self.inputAlignTo, self.inputConfig = (rig.sink() for _ in range(4))
        self.initialConfig, self.depth = dai.StereoDepthConfig(), rig.stream(self._depth)

    def build(self, left: Any = None, right: Any = None, presetMode: Any = None, **keywords: Any) -> "StereoDepth":
        return self

    def setOutputSize(self, width: int, height: int) -> None:
        self._size = width, height

    def _depth(self, pixels: Any, depth: Any | None) -> dai.ImgFrame:
        depth, lens = np.zeros((1, 1), np.uint16) if depth is None else depth, self._rig.lens()
        lens.addScale(*np.divide(self._size, pixels.shape[1::-1]))
        return _frame(cv2.resize(depth, self._size, interpolation=cv2.INTER_NEAREST_EXACT), Type.RAW16, lens)
