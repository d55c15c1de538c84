"""Models in ONNX's text form, saved with a recipe."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import yaml
from onnx import numpy_helper

from edgedeploy.passes.normalise.normalise import normalise
from edgedeploy.recipe.schema import Settings, Source
from edgedeploy.support.journal import Journal
from tests.support.models import normal


def parse(text, opset=17, weights=None, domains=()):
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in (weights or {}).items())
    return model


def by_ort(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, feeds), strict=True))


def project(folder, model, samples=None, **recipe):
    """Writes model.onnx, the sample if there is one, and recipe.yaml, whose path it returns."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    if samples:
        np.savez(folder / "sample.npz", **samples)
        recipe["samples"] = "sample.npz"
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"source": "model.onnx", **recipe}))
    return folder / "recipe.yaml"


def small_net(seed=0):
    """A convolution, a HardSigmoid, which Myriad X lacks, and a mean."""
    return parse(
        """net (float[1, 3, 8, 8] x) => (float[1, 4] y) {
            [conv] features = Conv<pads = [1, 1, 1, 1]>(x, w)
            [gate] gated = HardSigmoid(features)
            [pool] y = ReduceMean<axes = [2, 3], keepdims = 0>(gated)
        }""",
        weights={"w": normal(4, 3, 3, 3, seed=seed, scale=0.3)},
    )


def small_project(folder, **recipe):
    return project(folder, small_net(), {"x": normal(1, 3, 8, 8, seed=9)}, **recipe)


def normalised(model, journal=None, **recipe):
    settings = Settings(source=Source(path="model.onnx"), **recipe)
    return normalise(model, {}, settings.outputs, settings, {}, journal or Journal())
