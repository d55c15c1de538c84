"""FP32's checks of a list of detections, against a runtime that breaks ties the other way."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy import sources
from tests.support.detection import floats, integers, parse
from tests.support.projects import project

BODY = f"""{integers(limit=[30], first=0, column=2)} {floats(iou=0.5, threshold=0.05)}
    rows = NonMaxSuppression(boxes, scores, limit, iou, threshold)
    index = Gather <axis = 1> (rows, column) image = Gather(boxes, first) found = Gather(image, index)
    best = GatherND(scores, rows)"""


def build(folder, monkeypatch, scores, change):
    """Of 20 boxes in a row, only the first two overlap. The reference gets each feed with that `change`."""
    left = np.array([0, 1, *range(20, 200, 10)], "float32")
    boxes = np.stack([left, left * 0, left + 8, left * 0 + 8], axis=1)[None]

    def other_runtime(source, request, feeds, real=sources.reference_outputs, **options):
        return real(source, request, list(map(change, feeds)), **options)

    monkeypatch.setattr(sources, "reference_outputs", other_runtime)
    model = parse("float[1, 20, 4] boxes, float[1, 1, 20] scores", "found best", BODY)
    recipe = project(folder, model, {"boxes": boxes, "scores": np.float32([[scores]])})
    return edgedeploy.build(recipe, "myriad", folder / "out", cache=False)


def backwards(feed):
    return {"boxes": feed["boxes"][:, ::-1].copy(), "scores": feed["scores"][..., ::-1].copy()}


def test_either_of_two_tied_anchors_may_win(tmp_path, monkeypatch):
    built = build(tmp_path, monkeypatch, [0.3, 0.3, 0.3, 0.1, *np.linspace(0.4, 0.9, 16)], backwards)
    assert built.manifest.doubts == ()
    assert 1e-4 < built.manifest.checks[0].error <= 0.01


def test_with_no_tie_the_same_distance_is_a_fault(tmp_path, monkeypatch):
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"over the 0\.0001 allowed"):
        build(tmp_path, monkeypatch, np.linspace(0.2, 0.9, 20), lambda feed: feed | {"boxes": feed["boxes"] + 1})
