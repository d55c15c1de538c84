"""Cutting and mapping back, against OpenCV and against answers that are known."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgedeploy.recipe.crops import Crops
from edgedeploy.standalone.crops import crop_of
from edgedeploy.standalone.results import annotated, in_picture, without_masks
from edgedeploy.verify.crops import SAME_PIXELS, SAME_PLACE, Window, crop_errors

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)).resize((120, 90))
BOX = {"box": [20, 30, 60, 50]}
TURNED = BOX | {"keypoints": [[40, 30], [40, 50]]}  # so the crop's x runs down the picture


def crop(detection, **keys):
    return crop_of(PICTURE.size, detection, Crops(of="a", **keys))


def test_a_box_of_whole_pixels_is_cut_without_loss():
    assert crop(BOX).cut(PICTURE).tobytes() == PICTURE.crop(BOX["box"]).tobytes()


def test_a_turned_crop_that_leaves_the_picture_is_opencvs():
    face = {"box": [0, 10, 40, 40], "keypoints": [[10, 20], [30, 30]]}
    matrix = cv2.getRotationMatrix2D((19.5, 24.5), np.degrees(np.arctan2(10, 20)), 1)
    matrix[:, 2] += (10, 5)
    theirs = cv2.warpAffine(np.asarray(PICTURE), matrix, (60, 60), flags=cv2.INTER_CUBIC)
    ours = np.asarray(crop(face, scale=1.5, square=True, align=(0, 1)).cut(PICTURE))
    assert np.percentile(abs(ours.astype(int) - theirs), 95) <= 3
    assert not ours[0, 0].any()


def test_a_tall_outline_is_turned_as_vertical_text_is():
    tall = {"box": [10, 10, 20, 40], "outline": [[10, 10], [20, 10], [20, 40], [10, 40]]}
    expected = np.rot90(np.asarray(PICTURE)[10:40, 10:20])
    np.testing.assert_array_equal(crop(tall, turn_from=1.5).cut(PICTURE), expected)


POINT = st.tuples(st.integers(0, 1200), st.integers(0, 900)).map(lambda point: np.divide(point, 10.003).tolist())


@given(st.lists(POINT, min_size=4, max_size=4), st.floats(0.5, 3), st.booleans(), st.sampled_from([(), (0, 1), (1, 0)]))
def test_the_checks_own_cutter_agrees_on_any_box(points, scale, square, align):
    detection = {"box": np.sort(points[:2], 0).ravel().tolist(), "keypoints": points[2:]}
    keys = Crops(of="a", scale=scale, square=square, align=align, turn_from=1.5)
    ours, entry = crop_of(PICTURE.size, detection, keys), {"detections": [{"box": [0, 0, 1, 1], "keypoints": [[3, 4]]}]}
    pixels = np.asarray(ours.cut(PICTURE))
    off, misplaced = crop_errors(
        Window.around(detection, keys), np.asarray(PICTURE), pixels, entry, in_picture(entry, ours)
    )
    assert (off <= SAME_PIXELS, misplaced <= SAME_PLACE) == (True, True)


def test_a_detection_in_a_turned_crop_gains_an_outline_and_keeps_its_mask():
    mask = np.zeros((4, 10), bool)
    mask[:, :5] = True
    entry = {"detections": [{"box": [0, 0, 10, 4], "mask": mask, "mask_area": 20}]}
    (moved,) = in_picture(entry, crop(TURNED, align=(0, 1)))["detections"]
    assert (moved["box"], moved["outline"]) == ([46, 20, 50, 30], [[50, 20], [50, 30], [46, 30], [46, 20]])
    assert (moved["mask"].shape, moved["mask"][:5].all(), moved["mask_area"]) == ((10, 4), True, 20)


def test_a_mask_and_a_map_cover_the_picture_with_nothing_outside_the_crop():
    plane, cut = np.tile(np.arange(40) // 30, (20, 1)), crop(TURNED, align=(0, 1))
    segments = in_picture({"segments": [{"class": 1, "mask_area": 200}], "mask": plane}, cut)
    expected = np.full((90, 120), -1)
    expected[20:50, 30:50], expected[50:60, 30:50] = 0, 1
    np.testing.assert_array_equal(segments["mask"], expected)
    depth = in_picture({"depth": {"min": 0, "max": 1, "map": plane}}, cut)["depth"]["map"]
    np.testing.assert_array_equal(np.nan_to_num(depth, nan=-1), expected)
    assert without_masks(segments) == {"segments": [{"class": 1, "mask_area": 200}]}


@pytest.mark.parametrize(
    "more",
    [
        {"track_id": 7},
        {"position": [None, None, 1.5]},
        {"results": {"a": {"text": "x", "score": 1}}},
        {"results": {"a": {"keypoints": [[100, 80]]}}},
        {"results": {"a": {"detections": [{"box": [90, 70, 110, 80], "label": "b", "class": 1, "score": 1}]}}},
    ],
)
def test_identities_distances_and_later_results_are_drawn(more):
    plain = BOX | {"label": "a", "class": 0, "score": 1}
    first, second = (annotated(PICTURE, {"detections": [each]}).tobytes() for each in (plain, plain | more))
    assert first != second
