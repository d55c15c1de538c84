"""A real OAK worker on the real depthai, with only the classes that reach hardware replaced.

OAK_WORKER names the worker. The file that OAK_SCENE names says how the camera behaves, and calls are logged beside it.
"""

import itertools
import json
import os
import runpy
import time
from pathlib import Path
from types import SimpleNamespace

import depthai as dai
import numpy as np

FOLDER = Path(os.environ["OAK_SCENE"]).parent
SCENE = json.loads(Path(os.environ["OAK_SCENE"]).read_text())
VERSION_2 = dai.__version__.startswith("2.")
RealBootloader = dai.DeviceBootloader
received, openings = [], itertools.count()


def log(**entry):
    with open(FOLDER / "log", "a") as file:
        file.write(json.dumps(entry) + "\n")


def answers():
    return np.load(FOLDER / "answers.npz")


class Result(dai.NNData):
    """depthai 2's own NNData cannot be read back on the host."""

    def setLayer(self, name, data):
        super().setLayer(name, data)
        as_half = isinstance(data, list) and all(type(each) is float for each in data)
        self.layer = name, np.asarray(data, "float16" if as_half else "uint8")

    def getLayerFp16(self, name):
        return answers()[name].ravel().tolist() if answers()[name].dtype == "float16" else []

    def getLayerInt32(self, name):
        return answers()[name].ravel().tolist() if answers()[name].dtype == "int32" else []


class InputQueue:
    def send(self, msg):
        name, data = msg.layer if VERSION_2 else (msg.getAllLayerNames()[0], msg.getData())
        log(sent=name, data=data.tobytes().hex())
        received.append(name)


class OutputQueue:
    def __init__(self):
        self.given = 0

    def tryGet(self):
        if SCENE.get("unplugged_after") == self.given:
            raise RuntimeError("Communication exception - possible device error/misconfiguration")
        if SCENE.get("silent") or len(received) < (self.given + 1) * SCENE.get("inputs", 0):
            return None
        time.sleep(0.001)
        self.given += 1
        if VERSION_2:
            return Result()
        message = dai.NNData()
        for name, array in answers().items():
            message.addTensor(name, array)
        return message


class Closing:
    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.close()

    def close(self):
        log(closed=type(self).__name__)


class Device(Closing):
    def __init__(self, *arguments):
        if SCENE.get("unreachable"):
            raise RuntimeError("Cannot find any device with given deviceInfo")
        info = arguments[-1] if arguments else dai.DeviceInfo("the first")
        pipeline = arguments[0].serializeToJson()["pipeline"] if len(arguments) > 1 else None
        log(opened=info.name or (info.mxid if VERSION_2 else info.deviceId), pipeline=pipeline)

    @staticmethod
    def getAllConnectedDevices():
        return [
            dai.DeviceInfo(
                name,
                identity,
                getattr(dai.XLinkDeviceState, f"X_LINK_{state}"),
                dai.XLinkProtocol.X_LINK_TCP_IP,
                getattr(dai.XLinkPlatform, f"X_LINK_{platform}"),
                dai.XLinkError_t.X_LINK_SUCCESS,
            )
            for identity, name, platform, state in SCENE["cameras"]
        ]


class Device2(Device):
    def getInputQueue(self, name, maxSize, blocking):
        assert blocking
        return InputQueue()

    def getOutputQueue(self, name, maxSize, blocking):
        return OutputQueue()


class Device3(Device):
    def getPlatform(self):
        return getattr(dai.Platform, SCENE.get("platform", "RVC2"))


class Input:
    """As in depthai's source, a named input holds one message and drops it for a newer one."""

    def __init__(self, blocking, size):
        self.blocking, self.size = blocking, size

    def createInputQueue(self, maxSize, blocking):
        assert blocking
        log(entry=[self.blocking, self.size])
        return InputQueue()

    def setBlocking(self, blocking):
        self.blocking = blocking

    def setMaxSize(self, maxSize):
        self.size = maxSize


class Output:
    queue = OutputQueue

    def createOutputQueue(self, maxSize, blocking):
        return self.queue()

    def link(self, input):
        assert isinstance(input, Input)


class NeuralNetwork:
    def setBlobPath(self, path):
        self.inputs = {name: Input(False, 1) for name in dai.OpenVINO.Blob(path).networkInputs}
        self.input, self.out = Input(True, 3), Output()


class Camera:
    def build(self, boardSocket):
        return self

    def requestOutput(self, size, type, resizeMode):
        log(frames=[*size, type.name, resizeMode.name])
        return Output()


class ImageManip:
    def __init__(self):
        self.initialConfig, self.inputImage, self.out = dai.ImageManipConfig(), Input(True, 3), Output()

    def setMaxOutputFrameSize(self, arg0):
        log(resized=arg0)


class Pipeline(Closing):
    """depthai 3 makes device nodes only on an open device."""

    def __init__(self, defaultDevice):
        assert isinstance(defaultDevice, Device)

    def create(self, arg0):
        return {"NeuralNetwork": NeuralNetwork, "Camera": Camera, "ImageManip": ImageManip}[arg0.__name__]()

    def start(self):
        pass


class DeviceBootloader(Closing):
    """It has no call that writes a bootloader, so any use of one fails the test."""

    Memory, Type = RealBootloader.Memory, RealBootloader.Type
    createDepthaiApplicationPackage = getattr(RealBootloader, "createDepthaiApplicationPackage", None)

    def __init__(self, devInfo, allowFlashingBootloader):
        assert not allowFlashingBootloader
        if next(openings) < SCENE.get("restarting", 0):
            raise RuntimeError("Specified device not found")
        self.application = "old-app"

    def getFlashedVersion(self):
        return SCENE.get("bootloader", "0.0.28") and dai.Version(SCENE.get("bootloader", "0.0.28"))

    def getType(self):
        return getattr(self.Type, SCENE.get("link", "NETWORK"))

    def getMemoryInfo(self, arg0):
        assert not self.getFlashedVersion() < dai.Version(0, 0, 19)
        size = SCENE.get("memory", {"FLASH": 32}).get(arg0.name, 0) << 20
        return SimpleNamespace(available=size > 0, size=size, info="")

    def readApplicationInfo(self, memory):
        return SimpleNamespace(hasApplication=True, applicationName=self.application, firmwareVersion="")

    def flashDepthaiApplicationPackage(self, progressCallback, package):
        assert isinstance(package, list)
        log(flashed=len(package))
        for fraction in (0.0, 0.5, 1.0):
            progressCallback(fraction)
        self.application = SCENE.get("reads_back", self.application)
        return tuple(SCENE.get("outcome", (True, "")))


dai.Device, dai.DeviceBootloader = Device2 if VERSION_2 else Device3, DeviceBootloader
if VERSION_2:
    dai.NNData = Result
else:
    dai.Pipeline = Pipeline
globals().update({name: part for name, part in runpy.run_path(os.environ["OAK_WORKER"]).items() if name.islower()})
