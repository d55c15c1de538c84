"""An SSD with many classes, whose NMS goes to the host."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph.load import load
from edgedeploy.passes.nms.shortlist import RULE, shortlisted
from tests.support.detection import by_runtime, crowd, floats, integers, parse
from tests.support.projects import project

BOXES, CLASSES = 12_804, 90


def ssd(outputs="found best"):
    body = f"""{integers(limit=[100], one=[1], two=[2], end=[CLASSES + 1], first=0, column=2)}
        {floats(iou=0.6, threshold=0.3)}
        all = Sigmoid(logits) objects = Slice(all, one, end, two) scores = Transpose <perm = [0, 2, 1]> (objects)
        boxes = Relu(corners) rows = NonMaxSuppression(boxes, scores, limit, iou, threshold)
        index = Gather <axis = 1> (rows, column) image = Gather(boxes, first) found = Gather(image, index)
        best = GatherND(scores, rows)"""
    return parse(f"float[1, {BOXES}, 4] corners, float[1, {BOXES}, {CLASSES + 1}] logits", outputs, body)


def scene(seed, objects):
    """Every box is sure of the background, and that many also of a class."""
    random = np.random.default_rng(seed)
    logits = random.uniform(-9, -5, (1, BOXES, CLASSES + 1))
    logits[..., 0] = 8
    logits[0, random.permutation(BOXES)[:objects], random.integers(1, CLASSES + 1, objects)] = random.uniform(
        0, 3, objects
    )
    feed = {"corners": crowd(seed, 1, BOXES), "logits": logits}
    return {name: array.astype("float16").astype("float32") for name, array in feed.items()}


def build(folder, **keys):
    built = edgedeploy.build(project(folder, ssd(), scene(0, 40), **keys), "myriad", folder / "out")
    return built, sum(2 * np.prod(port.shape) for port in built.manifest.device_outputs)


def assert_detects_the_same(built, feed):
    got, expected = built.run(feed), by_runtime(ssd(), feed)
    np.testing.assert_allclose(np.sort(got["best"]), np.sort(expected["best"]), atol=1e-3)
    np.testing.assert_allclose(np.sort(got["found"], 0), np.sort(expected["found"], 0), atol=1e-3)


def test_with_a_cap_the_device_sends_a_fifth_of_the_bytes_and_a_run_says_when_it_is_reached(tmp_path, caplog):
    built, sent = build(tmp_path, nms={"mode": "host", "candidates": 2000})
    assert sent < 500_000
    assert built.manifest.doubts == ()
    assert_detects_the_same(built, scene(1, 150))
    assert "reached its cap" not in caplog.text
    built.run(scene(2, 2500))
    assert "reached its cap of 2,000 candidates" in caplog.text


@pytest.mark.parametrize("nms", ["auto", "host", {"mode": "host", "candidates": 20}])
def test_all_is_sent_if_the_recipe_asks_for_no_cap_or_the_samples_need_it(tmp_path, nms):
    built, sent = build(tmp_path, nms=nms)
    assert (sent > 2_300_000, [each for each in built.manifest.rewrites if each.rule == RULE]) == (True, [])
    assert_detects_the_same(built, scene(0, 40))


@pytest.mark.parametrize("other", ["scores", "all"])
def test_there_is_no_shortlist_where_the_scores_are_an_output_too(other):
    assert shortlisted(load(ssd()), 2000)
    assert shortlisted(load(ssd(outputs=f"found {other}")), 2000) is None
