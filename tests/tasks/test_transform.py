import numpy as np
import pytest
from PIL import Image

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.packaging.api import package
from edgedeploy.standalone.transform import crop, fit, fitted, stretch
from edgedeploy.support.errors import UsageError
from edgedeploy_oak.camera import camera_frame
from tests.support.blobs import grids

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 80, 3), "uint8"))


def contract(**keys):
    return ImageContract(color="rgb", layout="nchw", width=20, height=20, **keys)


def test_padding_at_the_top_left_leaves_the_picture_in_that_corner():
    frame = fitted(PICTURE, contract(resize="letterbox", anchor="top_left", fill=114))
    assert (frame[:10] == np.asarray(PICTURE.resize((20, 10), Image.BILINEAR))).all()
    assert (frame[10:] == 114).all()


def test_bicubic_interpolation_is_pillows():
    frame = fitted(PICTURE, contract(interpolation="bicubic"))
    assert (frame == np.asarray(PICTURE.resize((20, 20), Image.BICUBIC))).all()


def test_without_antialiasing_a_halved_picture_has_the_mean_of_each_four_pixels():
    frame = stretch(PICTURE.size, (40, 20)).warp(PICTURE)
    assert abs(frame - np.asarray(PICTURE).reshape(20, 2, 40, 2, 3).mean((1, 3))).max() <= 0.5


def test_a_crop_composes_with_a_fit_and_their_inverse_leads_back():
    both = crop(PICTURE.size, [30, 10, 70, 30]).then(fit((40, 20), contract(resize="letterbox")))
    assert both.forward(np.array([[30, 10], [70, 30]])).tolist() == [[0, 5], [20, 15]]
    assert both.inverse().forward(np.array([10, 10])).tolist() == [50, 20]


def test_the_camera_crops_as_the_transform_says_and_an_archive_refuses_to(tmp_path):
    image = {"scale": 255, "resize": "crop", "crop_share": 0.5}
    build = grids(tmp_path, 2, {"y": 8}, height=64, **{"inputs.x.image": image})
    assert camera_frame(build)["region"] == pytest.approx([82 / 227, 0.25, 146 / 227, 0.75])  # of 227x128
    with pytest.raises(UsageError, match=r"inputs\.x\.image\.crop_share=1"):
        package(build, "nn-archive", tmp_path / "net.tar.xz")


@pytest.mark.parametrize("keys", [{"anchor": "top_left"}, {"interpolation": "bicubic"}])
def test_the_camera_refuses_a_fit_that_it_cannot_do(tmp_path, keys):
    build = grids(tmp_path, 2, {"y": 8}, **{"inputs.x.image": {"scale": 255, "resize": "letterbox", **keys}})
    with pytest.raises(UsageError, match="the camera's resizer cannot"):
        camera_frame(build)
