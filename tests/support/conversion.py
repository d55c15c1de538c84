"""A small network as blobconverter's users have them, and what its blobs compute."""

from pathlib import Path

import numpy as np
import onnx

from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.simulator import Simulator
from tests.support.models import normal
from tests.support.projects import by_ort, parse

FRAME = np.random.default_rng(0).integers(0, 256, (1, 3, 8, 10), "uint8")
# What Luxonis's tutorials pass for a model of torchvision's.
TUTORIAL = [
    "--mean_values=[123.675,116.28,103.53]",
    "--scale_values=[58.395,57.12,57.375]",
    "--reverse_input_channels",
]


def save_net(path, seed=0, batch="1", activation="HardSigmoid"):
    model = parse(
        f"""net (float[{batch}, 3, 8, 10] x) => (float[{batch}, 4, 8, 10] y) {{
            [conv] features = Conv<pads = [1, 1, 1, 1]>(x, w)
            [gate] gated = {activation}(features)
            [product] y = Mul(gated, features)
        }}""",
        opset=13,
        weights={"w": normal(4, 3, 3, 3, seed=seed, scale=0.3)},
    )
    model.ir_version = 7
    onnx.save(model, path)
    return str(path)


def answer(path, mean=127.5, scale=255, reverses=False):
    x = (FRAME[:, ::-1] if reverses else FRAME) - np.reshape(mean, (-1, 1, 1))
    return by_ort(onnx.load(path), {"x": np.float32(x / np.reshape(scale, (-1, 1, 1)))})["y"]


def assert_computes(blob, expected, given=FRAME):
    blob = read_blob(blob if isinstance(blob, bytes) else Path(blob))
    (got,) = Simulator(blob)({blob.inputs[0].name: given}).values()
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) < 0.005 * np.linalg.norm(expected)
    return blob
