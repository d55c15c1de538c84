import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgedeploy
from edgedeploy.graph import Axis, Builder, Graph, placeholder
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.images.bake import bake_images
from edgedeploy.recipe.schema import Frame, Image
from edgedeploy.support.errors import UsageError
from edgedeploy.support.journal import Journal
from tests.support.models import normal

OAK = Frame(color="bgr", layout="nchw")
RGB = np.random.default_rng(0).integers(0, 256, (1, 4, 6, 3), np.uint8)
BGR_PLANES = np.stack([RGB[..., 2], RGB[..., 1], RGB[..., 0]], 1)


def model(dims, body=lambda op, x: x, dtype="float32"):
    x, op = placeholder("x", dtype, dims), Builder()
    with op.at("first"):
        return Graph({"x": x}, {"y": body(op, x)})


def bake(graph, frame=OAK, **image):
    journal = Journal()
    baked, contracts = bake_images(graph, {"x": Image(**image)}, frame, journal)
    return baked, contracts["x"], journal.warnings


def in_form(color, layout):
    pixels = {"rgb": RGB, "bgr": RGB[..., [2, 1, 0]], "gray": RGB[..., :1]}[color]
    return np.moveaxis(pixels, 3, 1) if layout == "nchw" else pixels


FORMS = st.tuples(st.sampled_from(["rgb", "bgr", "gray"]), st.sampled_from(["nchw", "nhwc"]))


@settings(max_examples=60)
@given(FORMS, FORMS, st.booleans(), st.booleans())
def test_the_model_gets_what_it_wants_from_any_frame(wants, frame, per_channel, batched):
    seen = np.repeat(RGB[..., :1], 3, 3) if frame[0] == "gray" else RGB
    pixels = {"rgb": seen, "bgr": seen[..., ::-1], "gray": seen @ [[0.299], [0.587], [0.114]]}[wants[0]]
    mean, scale = ((124, 116, 104), (58, 57, 59)) if per_channel and wants[0] != "gray" else (127.5, 128)
    expected = (pixels - np.array(mean, float)) / scale
    expected = (np.moveaxis(expected, 3, 1) if wants[1] == "nchw" else expected)[slice(None) if batched else 0]
    image = Image(color=wants[0], mean=mean, scale=scale, frame=Frame(color=frame[0], layout=frame[1]))
    baked, contracts = bake_images(model(expected.shape), {"x": image}, OAK, Journal())
    assert (contracts["x"].color, contracts["x"].layout, contracts["x"].width, contracts["x"].height) == (*frame, 6, 4)
    assert (baked.inputs["x"].dtype, baked.inputs["x"].shape) == (np.uint8, in_form(*frame).shape)
    np.testing.assert_allclose(Runner(baked)({"x": in_form(*frame)})["y"], expected, atol=1e-5)


def focus(op, x):
    corners = [op.slice(op.slice(x, 2, row, step=2), 3, column, step=2) for row in (0, 1) for column in (0, 1)]
    return op.Conv(op.Concat(*corners, axis=1), normal(2, 12, 1, 1))


def from_tensorflow(op, x):
    x = op.Pad(x * normal(3) - 1, [0, 1, 1, 0, 0, 1, 1, 0])
    return op.Conv(op.Transpose(x, perm=[0, 3, 1, 2]), normal(2, 3, 3, 3), normal(2))


@pytest.mark.parametrize(
    ("layout", "body", "folds"),
    [
        ("nchw", lambda op, x: op.Conv(x, normal(2, 3, 3, 3)) + op.Conv(x, normal(2, 3, 3, 3, seed=1)), True),
        ("nchw", focus, True),
        ("nhwc", from_tensorflow, True),
        ("nchw", lambda op, x: op.Conv(x, normal(3, 1, 3, 3), group=3), False),
        ("nchw", lambda op, x: op.Conv(op.slice(x, 1, 0, 2), normal(2, 2, 1, 1)), False),
        ("nchw", lambda op, x: op.Conv(op.Pad(x, [0, 1, 0, 0, 0, 0, 0, 0]), normal(2, 4, 1, 1)), False),
    ],
)
def test_the_channel_swap_moves_into_the_first_convolution_where_that_is_exact(layout, body, folds):
    pixels = in_form("rgb", layout)
    graph = model(pixels.shape, body)
    baked, _, _ = bake(graph, scale=255)
    assert ("Gather" not in {node.op for node in baked.nodes}) == folds
    expected = Runner(graph)({"x": pixels / 255})["y"]
    np.testing.assert_allclose(Runner(baked)({"x": BGR_PLANES})["y"], expected, atol=1e-5)


@pytest.mark.parametrize(("dtype", "mean"), [("uint8", 0), ("int8", 128), ("int8", 100)])
def test_an_integer_input_gets_integers_that_saturate(dtype, mean):
    baked, _, _ = bake(model(RGB.shape, lambda op, x: op.cast(x, "float32"), dtype), mean=mean)
    expected = np.minimum(RGB.astype(int) - mean, np.iinfo(dtype).max)
    np.testing.assert_array_equal(Runner(baked)({"x": BGR_PLANES})["y"], expected)


@pytest.mark.parametrize("dims", [(1, 4, 6, 1), (1, 4, 6), (4, 6), (Axis("n"), 4, 6)])
def test_a_model_of_one_channel_takes_grey_frames(dims):
    baked, contract, _ = bake(model(dims))
    assert (contract.color, baked.inputs["x"].dims[1:]) == ("gray", (1, 4, 6))
    assert Runner(baked)({"x": BGR_PLANES[:, :1]})["y"].ravel().tolist() == RGB[..., 2].ravel().tolist()


@pytest.mark.parametrize(
    ("body", "image", "words"),
    [
        (lambda op, x: x / 255, {"scale": 255}, "already seems to normalise input 'x', from node 'first'"),
        (lambda op, x: op.Transpose(x, perm=[0, 2, 3, 1]) - [124, 116, 104], {"mean": 127}, "already seems"),
        (lambda op, x: (x - 0.45) / 0.22, {"mean": 127.5, "scale": 127.5}, "already seems"),
        (lambda op, x: x, {"mean": 0.45, "scale": 0.22}, "multiply both by 255"),
        (lambda op, x: (x - 0.45) / 0.22, {"scale": 255}, None),
        (lambda op, x: x / 255, {}, None),
    ],
)
def test_normalising_twice_or_in_the_wrong_units_is_warned_of(body, image, words):
    warnings = bake(model((1, 3, 4, 6), body), **image)[2]
    assert [words in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(
    ("dims", "image", "words"),
    [
        ((1, 5, 4, 6), {}, "1 or 3 channels"),
        ((1, 1, 4, 6), {"color": "rgb"}, "has 3 channels"),
        ((1, 3, 8, 3), {}, "layout to nchw or nhwc"),
        ((1, 3, Axis("h"), 6), {}, "fixed height and width"),
        ((7,), {}, "not an image"),
    ],
)
def test_an_input_that_does_not_fit_the_image_is_refused(dims, image, words):
    with pytest.raises(UsageError, match=words):
        bake(model(dims), **image)


@pytest.mark.parametrize("target", ["myriad", "trt"])
def test_ultraface_takes_a_bgr_frame_and_finds_the_astronauts_face(shared, tmp_path, target):
    import PIL.Image

    image = {"color": "rgb", "mean": 127, "scale": 128, "frame": {"color": "bgr", "layout": "nchw"}}
    keys = {"inputs.input.image": image, "samples": shared / "images"}
    build = edgedeploy.build(
        shared / "cases/models/ultraface/model.onnx", target=target, out=tmp_path / "b", settings=keys
    )
    (port,) = build.manifest.device_inputs
    assert (port.dtype, port.shape, build.manifest.inputs[0].image.color) == ("uint8", (1, 3, 240, 320), "bgr")
    photo = shared / "images/astronaut.png"
    frame = np.asarray(PIL.Image.open(photo).convert("RGB").resize((320, 240)))[..., ::-1].transpose(2, 0, 1)
    for given_as in (frame[None], photo):
        outputs = build.run({"input": given_as})
        best = outputs["scores"][0, :, 1].argmax()
        assert outputs["scores"][0, best, 1] > 0.99
        # Her face spans about x 178 to 272 and y 62 to 178 of the 512 pixels.
        np.testing.assert_allclose(outputs["boxes"][0, best] * 512, [178, 62, 272, 178], atol=16)
