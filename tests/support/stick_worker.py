"""The real NCS2 worker on the real OpenVINO, whose Myriad plugin imports the blob.

The CPU plugin and the blob's IR then stand in for the stick.
"""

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

    def __init__(self):
        self.real = RealCore()
        self.real.set_property("MYRIAD", {"MYRIAD_ENABLE_MX_BOOT": "NO"})  # so that it looks for no stick

    def set_property(self, device_name, properties):
        self.real.set_property(device_name, properties)

    def import_model(self, model_stream, device_name, config=None):
        folder = Path(SCENE["folder"])
        assert model_stream == (folder / "model.blob").read_bytes()
        assert device_name == f"MYRIAD.{SCENE['sticks'][-1]}"
        imported = self.real.import_model(model_stream, "MYRIAD")
        requests = imported.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        assert requests == SCENE.get("requests", 4), requests  # two for each executor
        if SCENE.get("exits"):
            os._exit(1)  # as the runtime does when it cannot open its lock file
        if SCENE.get("silent"):
            ov.InferRequest.wait_for = lambda self, timeout: False
        model = RealCore().read_model(str(next(folder.rglob("*.xml"))))
        return RealCore().compile_model(model, "CPU")


ov.Core = Core
globals().update({name: part for name, part in runpy.run_path(SCENE["worker"]).items() if name.islower()})
