"""Each test takes the step that a refusal's hint gives, and ends in a build."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

from tests.support.cli import cli
from tests.support.models import normal
from tests.support.projects import parse, project, small_net


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*arguments):
    done = cli("build", *arguments, "-t", "myriad")
    assert done.code in (1, 2), done.out
    return done.err


def hint(*arguments):
    return refusal(*arguments).partition("hint: ")[2]


def flags_in(text):
    return [part for flag in re.findall(r"--(?:input|set) (?:'[^']+'|\S+)", text) for part in shlex.split(flag)]


def builds(*arguments):
    done = cli("build", *arguments, "-t", "myriad")
    assert (done.code, "\nVerified" in done.out) == (0, True), done.out + done.err
    return done.out


def test_a_frozen_graph_with_no_shape_needs_only_that(shared):
    model = shared / "cases/hints/fsrcnn.pb"
    assert cli("inspect", model, "--json").json["inputs"][0]["shape"] == ["?"] * 4
    builds(model, *flags_in(hint(model).replace("SIZExSIZExSIZE", "32x32x1")))


def test_a_tflite_model_is_cut_before_its_custom_operator(shared):
    model = shared / "cases/hints/posenet_decoder.tflite"
    builds(model, "--set", "outputs=" + re.search(r"outputs: (\[.*?\])", hint(model))[1])


def test_a_ratio_that_decides_a_shape_is_frozen(shared):
    command = [shared / "cases/hints/matting.onnx", "--input", "src=1x3x128x128", "--input", "r1i=1x1x1x1"]
    builds(*command, *flags_in(hint(*command).replace("VALUE", "0.5")))


KERAS = """
import keras, tensorflow as tf
from keras import layers
augmentation = keras.Sequential([layers.RandomRotation(0.1)])
model = keras.Sequential([keras.Input((16, 16, 3)), augmentation, layers.Conv2D(4, 3)])
model.export("augmented")
model.save("model.keras")

class Dummy(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([1, 16, 16, 3])])
    def serve(self, x):
        return {"boxes": tf.constant(0.0), "scores": tf.constant(0.0)}

dummy = Dummy()
tf.saved_model.save(dummy, "exported/saved_model", dummy.serve)
converter = tf.lite.TFLiteConverter.from_keras_model(keras.Sequential([keras.Input((4,)), layers.Dense(4)]))
open("exported/detect.tflite", "wb").write(converter.convert())
"""


def test_exports_that_cannot_be_built_point_to_the_file_that_can():
    subprocess.run([sys.executable, "-c", KERAS], check=True, capture_output=True)
    builds(re.search(r'model\.save\("(.*?)"\)', hint("augmented"))[1])
    builds(re.match(r"build (\S+) instead", hint("exported/saved_model"))[1])


@pytest.mark.parametrize(
    ("dtype", "image"), [("uint8", {}), ("int8", {"mean": 128}), ("float", {"mean": 127.5, "scale": 127.5})]
)
def test_the_image_that_is_offered_suits_the_inputs_type(tmp_path, dtype, image):
    text = f"g ({dtype}[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) {{ f = Cast<to = 1>(x) y = Neg(f) }}"
    recipe = project(tmp_path, parse(text))
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), "uint8")).save("a.png")
    key, value = re.search(r"add (\S+), as in (\{.*?\})", hint(recipe, "--set", "samples=a.png")).groups()
    assert yaml.safe_load(value) == {"color": "rgb", **image}
    assert "warning" not in builds(recipe, "--set", "samples=a.png", "--set", f"{key}={value}")


def test_a_scale_that_leaves_a_uint8_input_few_levels_is_pointed_out(tmp_path):
    text = "g (uint8[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { f = Cast<to = 1>(x) y = Neg(f) }"
    recipe = project(tmp_path, parse(text), inputs={"x": {"image": {"color": "rgb", "mean": 127.5, "scale": 127.5}}})
    assert "usually wants {color: rgb}" in builds(recipe)


DEFINITION = """import numpy as np
from edgedeploy.custom import define

def decompose(op, x):
    return {body}

Twice = define("Twice", inputs={{"x": "float32"}}, outputs={{"y": "float32"}}, shapes=lambda x: x,
               reference=lambda x: 2 * x, decompose=decompose)
"""


@pytest.fixture
def foreign(tmp_path):
    text = "g (float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { a = Relu(x) b = my.Twice(a) y = Conv(b, w) }"
    return project(tmp_path, parse(text, weights={"w": normal(3, 3, 1, 1)}, domains=["my"]))


def test_an_onnx_operator_is_outlined_from_its_node(tmp_path):
    text = "g (float[2, 3] x, int32[2, 3] n) => (float[2, 3] y) { a = Abs(n) y = my.AddSome<gain = 0.5>(x, a) }"
    recipe = project(tmp_path, parse(text, domains=["my"]))
    command = re.search("`edgedeploy (.*?)`", hint(recipe))[1].replace("FILE", "model")
    assert cli(*shlex.split(command)).code == 0
    outline = (tmp_path / "add_some.py").read_text().replace("# decompose=", "decompose=")
    assert 'inputs={"x0": "float32", "x1": "int32"}' in outline
    for body in ("x0", "x0 + gain * x1", "x0 + op.cast(x1, 'float32') * gain"):
        outline = outline.replace("raise NotImplementedError", f"return {body}", 1)
    (tmp_path / "add_some.py").write_text(outline)
    builds(recipe, "--set", "custom_ops=[add_some.py]")


def test_a_name_in_a_model_never_becomes_code_of_an_outline(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = my.Twice<a = 1>(x) }", domains=["my"])
    model.graph.node[0].attribute[0].name = "a=print(1)"
    project(tmp_path, model)
    assert "cannot be outlined" in cli("plugin", "new", "--model", "model.onnx").err
    assert "did you mean 'Twice'" in cli("plugin", "new", "Twise", "--model", "model.onnx").err
    assert not list(tmp_path.glob("*.py"))


def test_an_onnx_operator_is_defined_by_hand_or_cut_away(tmp_path, foreign):
    given = hint(foreign)
    assert "edgedeploy.custom.define" in given
    builds(foreign, "--set", "outputs=" + re.search(r"outputs: (\[.*?\])", given)[1])
    (tmp_path / "twice.py").write_text(DEFINITION.format(body="x * 2"))
    assert "the importer is unchecked" in builds(foreign, "--set", "custom_ops=[twice.py]")


@pytest.mark.parametrize(
    "body",
    ["x.nothing", "op.NoSuch(x)", "op.MatMul(x, np.ones((5, 5), 'float32'))", "op.Relu(x, x, bad=1)", "op.NonZero(x)"],
)
def test_an_error_in_a_decomposition_has_its_line(tmp_path, foreign, body):
    (tmp_path / "twice.py").write_text(DEFINITION.format(body=body))
    assert "twice.py:5" in refusal(foreign, "--set", "custom_ops=[twice.py]")


def test_open_axes_are_given_sizes(tmp_path):
    recipe = project(
        tmp_path, parse("g (float[n, 3, height, width] x) => (float[n, 3, height, width] y) { y = Neg(x) }")
    )
    builds(recipe, *flags_in(re.sub("HEIGHT|WIDTH", "8", hint(recipe))))


def test_a_precision_that_the_target_lacks_is_replaced(tmp_path):
    recipe = project(tmp_path, small_net(), precision="int8")
    builds(recipe, "--set", "=".join(re.search(r"set (\S+) to (\S+)", hint(recipe)).groups()))


def test_a_tolerance_that_is_missed_is_raised(tmp_path):
    model = parse("g (float[1, 64] x) => (float[1, 64] y) { y = Sub(x, k) }", weights={"k": np.float32(200)})
    recipe = project(tmp_path, model, {"x": 200 + normal(1, 64)})
    assert "raise `tolerance:`" in hint(recipe)
    builds(recipe, "--set", "tolerance=0.1")


def test_a_file_of_several_rows_is_taken_with_a_batch(tmp_path):
    recipe = project(tmp_path, small_net(), {"x": normal(3, 3, 8, 8)})
    builds(recipe, "--set", "batch=" + re.search(r"set batch: (\d)", hint(recipe))[1])


def test_a_misspelt_name_is_corrected(tmp_path):
    recipe = project(tmp_path, small_net())
    builds(recipe, "--set", "outputs=[{}]".format(re.search("'(.*)'", hint(recipe, "--set", "outputs=[featurs]"))[1]))
