"""Each kind's result, its drawing and its agreement, on outputs that are written by hand."""

import json

import numpy as np
import pytest
from PIL import Image

from edgedeploy.compare import compare
from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.standalone.results import annotated, rows_of, without_masks
from edgedeploy.standalone.transform import fit
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.task import Misfit, Task
from tests.support.tasks import constant_model

SIZE = (64, 32)


def decoder(keys, y):
    outputs = {"y": np.float32(y)}
    return Decoder.of(Task.model_validate(keys), outputs, SIZE), outputs


def entry(keys, y, picture=(128, 64), resize="stretch"):
    own, outputs = decoder(keys, y)
    frame = ImageContract(color="rgb", layout="nchw", width=64, height=32, resize=resize)
    return own.results(outputs, 0.25, fit(picture, frame))[0].entry()


def region(left, top, right, bottom):
    marked = np.zeros((1, 1, 32, 64))
    marked[..., top : bottom + 1, left : right + 1] = 0.9
    return marked


def heatmaps():
    maps = np.zeros((1, 2, 8, 16))
    maps[0, 0, 2, 4:6], maps[0, 1, 7, 0] = (0.9, 0.5), 0.7
    return maps


RAMP = np.tile(np.arange(4.0), (1, 1, 2, 1))
POINTS = {"kind": "keypoints", "keypoint_format": "yxs", "keypoint_units": "shares"}
TEXT = {"kind": "text", "labels": ["a", "b"]}
# For each kind: its keys, an output, and one that a build must not give in its place.
KINDS = {
    "keypoints": (POINTS, [[[0.5, 0.25, 0.9], [0.25, 0.75, 0.8]]], [[[0.5, 0.35, 0.9], [0.25, 0.75, 0.8]]]),
    "depth": ({"kind": "depth"}, RAMP, RAMP * 1.1),
    "embedding": ({"kind": "embedding"}, [[1, 2, 3]], [[1, 3, 2]]),
    "text": (TEXT, np.eye(3)[None, [1, 0, 1, 2]], np.eye(3)[None, [1, 1, 1, 2]]),
    "text_regions": ({"kind": "text_regions"}, region(10, 10, 40, 16), region(10, 18, 40, 24)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_output_does_not_agree(kind):
    keys, right, wrong = KINDS[kind]
    own, outputs = decoder(keys, right)
    same, other = (own.agreement([outputs], [{"y": np.float32(each)}]) for each in (right, wrong))
    assert (same.value, same.cases > 0) == (pytest.approx(1), True)
    assert other.value < own.task.agreement


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_drawn_and_shown_in_compare(tmp_path, kind):
    keys, right, wrong = KINDS[kind]
    Image.new("RGB", (128, 64), "gray").save(picture := tmp_path / "a.png")
    one, other = (annotated(Image.open(picture), entry(keys, each)) for each in (right, wrong))
    assert Image.open(picture).tobytes() != one.tobytes() != other.tobytes()
    assert json.loads(json.dumps(without_masks(entry(keys, right))))

    settings = {"task": keys, "inputs.x.image.scale": 255, "samples": str(picture)}
    found = compare(
        constant_model(tmp_path, {"y": right}), out=tmp_path / "out", html=tmp_path / "a.html", settings=settings
    )
    assert [each.agreement.value for each in found.entries] == [pytest.approx(1)] * 2
    assert (tmp_path / "a.html").read_text().count("data:image/jpeg") == 3


def test_keypoints_are_mapped_back_through_a_letterbox():
    found = entry(POINTS, KINDS["keypoints"][1], (100, 100), "letterbox")
    assert found == {"keypoints": [[0, 50], [100, 25]], "keypoint_scores": [0.9, 0.8]}


def test_a_heatmaps_peak_moves_a_quarter_cell_towards_its_higher_neighbour():
    found = entry({"kind": "keypoints", "heatmaps": "y"}, heatmaps())
    assert found == {"keypoints": [[34, 16], [0, 56]], "keypoint_scores": [0.9, 0.7]}


@pytest.mark.parametrize(
    ("keys", "y", "hint"),
    [
        ({"kind": "keypoints"}, np.zeros((1, 17, 64, 48)), "heatmaps"),
        ({"kind": "keypoints"}, np.zeros((1, 18, 3)), "keypoint_format"),
        ({"kind": "depth"}, np.zeros((1, 2, 8, 8)), "choose one"),
        (TEXT, np.zeros((1, 9, 5)), "dictionary"),
    ],
)
def test_an_output_of_another_form_is_refused(keys, y, hint):
    with pytest.raises(Misfit, match=hint):
        decoder(keys, y)


def test_a_depth_map_has_the_pictures_size_and_no_depth_where_a_crop_left_it_out():
    depth = entry({"kind": "depth"}, RAMP, (16, 4), "crop")["depth"]
    assert (depth["min"], depth["max"]) == (0, 3)
    np.testing.assert_allclose(
        depth["map"][0], [np.nan] * 4 + [0, 0.25, 0.75, 1.25, 1.75, 2.25, 2.75, 3] + [np.nan] * 4
    )


@pytest.mark.parametrize(
    ("blank", "steps", "shape"), [("first", [1, 1, 0, 1, 2], (1, 5, 3)), ("last", [0, 2, 0, 1, 1], (5, 1, 3))]
)
def test_ctc_merges_repeats_unless_a_blank_parts_them(blank, steps, shape):
    found = entry(TEXT | {"blank": blank}, (np.eye(3)[steps] * 0.8).reshape(shape))
    assert (found, rows_of(found)) == ({"text": "aab", "score": 0.8}, [['"aab"', "0.80"]])


def test_a_text_region_grows_by_its_area_over_its_perimeter():
    (found,) = entry({"kind": "text_regions"}, region(10, 10, 40, 16))["detections"]
    grown = 1.5 * 30 * 6 / 72
    left, top, right, bottom = 2 * (10 - grown), 2 * (10 - grown), 2 * (40 + grown), 2 * (16 + grown)
    np.testing.assert_allclose(
        found["outline"], [[left, top], [right, top], [right, bottom], [left, bottom]], atol=0.01
    )
    assert (found["label"], found["score"]) == ("text", 0.9)


def test_a_class_that_wins_only_between_two_cells_is_found():
    scores = np.array([[1, 0], [0, 1], [0.65, 0.65]]).reshape(1, 3, 1, 2)
    assert entry({"kind": "segmentation", "axis": 1}, scores, (10, 1))["mask"].tolist() == [
        [0, 0, 0, 0, 2, 2, 1, 1, 1, 1]
    ]


def test_merged_boxes_are_the_mean_of_the_confident_ones_by_score():
    rows = [[[0, 0, 20, 20, 0.9], [3, 0, 23, 20, 0.6], [6, 0, 26, 20, 0.3]]]
    keys = {"kind": "detection", "boxes": "y", "scores": {"first": 4}, "box_units": "pixels", "nms_merge": True}
    assert [each["box"] for each in entry(keys, rows, SIZE)["detections"]] == [[1.2, 0, 21.2, 20]]


def test_a_grid_whose_stride_does_not_divide_the_frame_still_counts_in_strides():
    rows = np.zeros((1, 3 * 2, 5))
    rows[0, 4] = [0.5, 0.25, 0.5, 0.25, 1]
    keys = {"kind": "detection", "boxes": "y", "scores": {"first": 4}, "box_format": "ltrb", "grid": {"strides": [24]}}
    assert entry(keys, rows, SIZE)["detections"][0]["box"] == [24, 30, 48, 32]


def test_the_raw_keypoints_of_yolov8_are_doubled_from_the_corner_of_their_cell():
    rows = np.zeros((1, 8, 8))
    rows[0, 5] = [1, 1, 1, 1, 1, 0.25, -0.25, 0]
    keys = {"kind": "detection", "boxes": "y", "scores": {"first": 4, "count": 1}, "keypoints": {"first": 5}}
    (found,) = entry(keys | {"box_format": "ltrb", "grid": {"strides": [16], "keypoints": "doubled"}}, rows, SIZE)[
        "detections"
    ]
    assert (found["keypoints"], found["keypoint_scores"]) == ([[24, 8]], [0.5])


def test_a_list_ends_at_a_negative_image_number():
    rows = [[0, 1, 0.9, 0, 0, 0.5, 0.5], [-1, 0, 0, 0, 0, 0, 0], [0, 1, 0.8, 0.5, 0.5, 1, 1]]
    keys = {"kind": "detection", "image": "y", "classes": {"first": 1}, "scores": {"first": 2}, "boxes": {"first": 3}}
    assert [each["score"] for each in entry(keys, [[rows]])["detections"]] == [0.9]
