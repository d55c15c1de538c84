"""The application's frames and crops, from depthai's own ImageManip, against those of `predict`."""

import datetime

import numpy as np
import pytest
from PIL import Image

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.recipe.crops import Cut
from edgedeploy.samples.synthetic import scene
from edgedeploy.standalone.crops import corners_of, crop_of
from edgedeploy.standalone.geometry import placement, window
from edgedeploy.standalone.transform import fitted
from edgedeploy_oak.app.oak.scripts import warps

dai = pytest.importorskip("depthai", minversion="3.12")

FITS = [
    {},
    {"resize": "letterbox", "fill": (10, 120, 230)},
    {"resize": "letterbox", "anchor": "top_left", "fill": 114},
    {"resize": "crop", "crop_share": 0.875},
    {"resize": "border", "crop_share": 1.25, "fill": 200},
    {"resize": "fit_height", "fill": 128},
]


@pytest.fixture(scope="module")
def manip():
    with dai.Pipeline(createImplicitDevice=False) as pipeline:
        node = pipeline.create(dai.node.ImageManip)
        node.setRunOnHost(True)
        node.setMaxOutputFrameSize(1 << 23)
        node.inputConfig.setWaitForMessage(True)
        frames, configs = node.inputImage.createInputQueue(), node.inputConfig.createInputQueue()
        results = node.out.createOutputQueue()
        pipeline.serializeToJson(False)  # stand_ins/patches.py has the reason
        pipeline.start()

        def run(pixels, configurations):
            frame = dai.ImgFrame()
            frame.setCvFrame(pixels[..., ::-1].copy(), dai.ImgFrame.Type.BGR888p)
            frame.setTransformation(dai.ImgTransformation(*pixels.shape[1::-1]))
            for each in configurations:
                configs.send(each)
                frames.send(frame)
                frame = results.get(datetime.timedelta(seconds=30))
            planes = frame.getData().reshape(3, frame.getHeight(), frame.getWidth())  # as a network reads it
            return planes[::-1].transpose(1, 2, 0).astype(float)

        yield run


def configured(steps):
    return [warps.configure(dai.ImageManipConfig(), each) for each in steps]


def whole(size, image):
    placed = placement(size, image)
    return configured(
        warps.warps((0j, size[0], size[1] * 1j), placed, image, warps.samples(size, placed[0], image), None)
    )


def contract(width=99, height=64, **keys):
    return ImageContract(color="bgr", layout="nchw", width=width, height=height, **keys)


@pytest.mark.parametrize("keys", FITS)
@pytest.mark.parametrize("size", [(640, 360), (211, 405), (99, 64), (64, 64), (396, 128)])
@pytest.mark.parametrize(("antialias", "levels"), [(False, 1), (True, 3.5)])
def test_a_whole_picture_is_fitted_as_predict_does(manip, keys, size, antialias, levels):
    pixels, image = scene(size, 0), contract(antialias=antialias, **keys)
    assert abs(manip(pixels, whole(size, image)) - fitted(Image.fromarray(pixels), image)).mean() < levels


def test_fine_stripes_are_filtered_out_where_imagemanips_own_resizing_aliases(manip):
    stripes, image = np.zeros((256, 396, 3), np.uint8), contract()
    stripes[:, ::2] = 255
    own = dai.ImageManipConfig().setOutputSize(99, 64, dai.ImageManipConfig.ResizeMode.STRETCH)
    assert abs(manip(stripes, [own]) - 127.5).mean() > 100
    assert abs(manip(stripes, whole((396, 256), image)) - 127.5).mean() < 2


@pytest.mark.parametrize("keys", FITS)
@pytest.mark.parametrize(
    ("box", "cut"),
    [
        ([100.3, 50.7, 260, 170.2], {}),
        ([100, 50, 199, 114], {}),
        ([200, 100, 290, 200], {"scale": 1.5, "square": True, "align": (0, 1)}),
        ([-0.0, 0, 150, 120], {"scale": 2, "fill": 77}),
        ([300, 20, 350, 200], {"turn_from": 1.5}),
    ],
)
def test_a_crop_is_cut_and_fitted_as_predict_does(manip, keys, box, cut):
    picture = Image.fromarray(scene((160, 90), 1)).resize((640, 360))
    detection, cut, image = {"box": box, "keypoints": [[0, 0], [3, 1]]}, Cut(**cut), contract(antialias=False, **keys)
    size, *sides = window(corners_of(detection).tolist(), detection["keypoints"], cut)
    got = manip(np.asarray(picture), configured(warps.warps(sides, placement(size, image), image, [1, 1], cut.fill)))
    gaps = abs(got - fitted(crop_of(picture.size, detection, cut).cut(picture), image))
    assert np.quantile(gaps, 0.95) <= 4  # ImageManip blends the fill into one row or column at a crop's rim


@pytest.mark.parametrize("box", [[640, 360, 640, 360], [0, 360, 50, 360], [0, 0, 0, 0], [10, 10, 10.2, 300]])
def test_a_box_with_no_area_still_gives_a_frame(manip, box):
    size, *sides = window(corners_of({"box": box}).tolist(), (), Cut())
    image = contract(resize="letterbox")
    steps = warps.warps(sides, placement(size, image), image, [2, 2], 0)
    assert manip(scene((640, 360), 0), configured(steps)).shape == (64, 99, 3)
