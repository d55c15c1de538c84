"""The application's fitting with OpenCV, held against that of `predict`."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import edgedeploy
from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.recipe.crops import Cut
from edgedeploy.standalone.application.sources import Frame
from edgedeploy.standalone.crops import crop_of
from edgedeploy.standalone.transform import fitted


@pytest.fixture
def fitting(monkeypatch):
    monkeypatch.syspath_prepend(Path(edgedeploy.__file__).parent)  # where an application has `standalone`
    yield importlib.import_module("edgedeploy_nvidia.app.gpu.fitting")
    for name in [name for name in sys.modules if name.partition(".")[0] == "standalone"]:
        del sys.modules[name]


def photo(shared, size):
    picture = Image.open(sorted((shared / "images").glob("*.jpg"))[0]).convert("RGB").resize(size)
    return picture, Frame(np.ascontiguousarray(np.asarray(picture)[..., ::-1]), {})


@pytest.mark.parametrize("size", [(1280, 720), (288, 150), (480, 320), (301, 500), (40, 9)])
@pytest.mark.parametrize(
    "resizer", [{"antialias": False}, {}, {"interpolation": "bicubic"}, {"interpolation": "nearest"}]
)
def test_every_way_to_resize_gives_the_frame_of_predict(shared, fitting, size, resizer):
    picture, frame = photo(shared, size)
    for keys in (
        {"resize": "stretch"},
        {"resize": "letterbox", "fill": (10, 100, 200)},
        {"resize": "letterbox", "anchor": "top_left", "fill": 114},
        {"resize": "crop", "crop_share": 0.875},
        {"resize": "squash", "crop_share": 0.9},
        {"resize": "border", "crop_share": 1.25},
        {"resize": "fit_height"},
    ):
        image, out = (
            ImageContract(color="bgr", layout="nhwc", width=96, height=64, **keys, **resizer),
            np.ones((64, 96, 3), "u1"),
        )
        fitting.fit_into(out, frame, SimpleNamespace(**json.loads(image.model_dump_json())))
        difference = abs(out[..., ::-1] - fitted(picture, image).astype(int))
        assert (difference.mean() < 0.6, difference.max() <= 8) == (True, True), (
            keys,
            difference.mean(),
            difference.max(),
        )


def test_a_turned_crop_that_leaves_the_picture_is_that_of_predict(shared, fitting):
    picture, frame = photo(shared, (640, 480))
    found = {"box": [-10, 100.5, 150, 300], "keypoints": [[0, 0], [3, 1]]}
    crop = crop_of(picture.size, found, Cut(scale=1.2, align=(0, 1), fill=90))
    assert abs(fitting.cut(crop, frame).pixels[..., ::-1] - np.asarray(crop.cut(picture), int)).mean() < 0.7
