"""A DeepStream package's parser, compiled by its own Makefile, and called as its configuration tells nvinfer to."""

import configparser
import ctypes
import functools
import subprocess
import tempfile
from ctypes import POINTER, c_char_p, c_float, c_int, c_uint, c_void_p

import numpy as np

from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.packaging.api import package
from edgedeploy.pipeline.targets import registry
from tests.support.nvidia import FAKES

STAND_IN = f"-isystem{FAKES}/sources/includes"


class Layer(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("dims", c_uint * 9),
        ("size", c_uint),
        ("binding", c_int),
        ("name", c_char_p),
        ("buffer", c_void_p),
        ("is_input", c_int),
    )


class Found(ctypes.Structure):
    _fields_ = (
        ("label", c_uint),
        ("sides", c_float * 4),
        ("score", c_float),
        ("angle", c_float),
        ("mask_size", c_uint * 2),
        ("mask", POINTER(c_float)),
    )


class Attribute(ctypes.Structure):
    _fields_ = (("index", c_uint), ("value", c_uint), ("score", c_float), ("label", c_char_p))


def read_config(path):
    config = configparser.ConfigParser()
    config.read(path)
    return config


@functools.cache
def host(*flags):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-shared", "-fPIC", "-w", *flags, "-o", f"{folder}/host.so", FAKES / "nvinfer.cpp"]
        subprocess.run(command, check=True)
        return ctypes.CDLL(f"{folder}/host.so")


class Nvinfer:
    def __init__(self, build, folder, flags=(STAND_IN,), optimisation="-O0 -D_GLIBCXX_ASSERTIONS"):
        package(build, "deepstream", folder)
        subprocess.run(
            ["make", "-s", f"CXXFLAGS={optimisation} -Wall -Werror {' '.join(flags)}"], cwd=folder, check=True
        )
        self.config = read_config(folder / read_config(folder / "deepstream_app.txt")["primary-gie"]["config-file"])
        self.build, self.folder, self.keys, self.host = build, folder, self.config["property"], host(*flags)
        self.library = ctypes.CDLL(str(folder / self.keys["custom-lib-path"]))
        self.labels = (folder / self.keys["labelfile-path"]).read_text().splitlines()

    @functools.cached_property
    def _engine(self):
        """Our own runner stands in for it, since it knows NVIDIA's NMS plugins."""
        return Runner(load(self.folder / "model.onnx", registry.backend("trt").custom_ops(), verbatim=True))

    def outputs_for(self, frame):
        return self._engine({self.build.manifest.inputs[0].name: frame.astype("float32")})

    def caller(self, outputs, found):
        """A function that parses these outputs into `found`, and gives the number of results."""
        arrays = {name.encode(): np.ascontiguousarray(array[0]) for name, array in reversed(outputs.items())}
        layers = (Layer * len(arrays))(
            *(Layer(size=a.size, name=name, buffer=a.ctypes.data) for name, a in arrays.items())
        )
        layers.arrays, keys = arrays, self.keys
        if keys["network-type"] == "1":
            parser, threshold = self.library[keys["parse-classifier-func-name"]], keys.getfloat("classifier-threshold")
            return functools.partial(self.host.host_class, parser, layers, len(layers), c_float(threshold), found)
        has_masks, (_, height, width) = keys["network-type"] == "3", map(int, keys["infer-dims"].split(";"))
        parser = self.library[keys["parse-bbox-instance-mask-func-name" if has_masks else "parse-bbox-func-name"]]
        threshold = c_float(self.config["class-attrs-all"].getfloat("pre-cluster-threshold"))
        wanted = width, height, keys.getint("num-detected-classes"), threshold
        return functools.partial(self.host.host_boxes, parser, has_masks, layers, len(layers), *wanted, found)

    def classify(self, outputs):
        found = (Attribute * 1)()
        assert self.caller(outputs, found)() == 1
        return found[0].label.decode(), round(found[0].score, 4), found[0].value

    def parse(self, outputs):
        """None if the parser refuses them."""
        count = self.caller(outputs, found := (Found * 300)())()
        return None if count < 0 else [self._detection(each) for each in found[:count]]

    def _detection(self, found):
        box = np.reshape(found.sides, (2, 2)).cumsum(0).ravel()
        entry = {"label": self.labels[found.label], "score": found.score, "box": box}
        if found.mask:
            mask = np.ctypeslib.as_array(found.mask, tuple(found.mask_size))
            entry["pixels"] = mask > self.keys.getfloat("segmentation-threshold")
        return entry | ({"angle": found.angle} if found.angle else {})
