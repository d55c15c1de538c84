"""The real NCS2 worker on the real OpenVINO, with the CPU plugin and the blob's IR standing in for the stick."""

import json
import os
import runpy
from pathlib import Path

import openvino.runtime as ov

SCENE = json.loads(os.environ["STICK_SCENE"])
RealCore = ov.Core


class Core:
    def get_property(self, device_name, name):
        assert (device_name, name) == ("MYRIAD", "AVAILABLE_DEVICES")
        return SCENE["sticks"]

    def import_model(self, model_stream, device_name, config=None):
        folder = Path(SCENE["folder"])
        assert model_stream == (folder / "model.blob").read_bytes()
        assert device_name == f"MYRIAD.{SCENE['sticks'][-1]}"
        if SCENE.get("exits"):
            os._exit(1)  # as the runtime does when it cannot open its lock file
        if SCENE.get("silent"):
            ov.InferRequest.wait_for = lambda self, timeout: False
        model = RealCore().read_model(str(next(folder.rglob("*.xml"))))
        return RealCore().compile_model(model, "CPU")


ov.Core = Core
globals().update({name: part for name, part in runpy.run_path(SCENE["worker"]).items() if name.islower()})
