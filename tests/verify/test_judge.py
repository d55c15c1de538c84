import math

import numpy as np
import pytest

from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.graph import Builder, Graph, placeholder
from edgedeploy.verify.judge import Judge, error_over_tolerance
from edgedeploy.verify.metrics import coarse_error
from edgedeploy.verify.parts import find_parts
from edgedeploy.verify.ranking import ranks_of
from edgedeploy.verify.sets import find_sets
from tests.support.models import normal


@pytest.mark.parametrize(
    ("expected", "got", "error"),
    [
        ([3, 4], [3, 4.5], 0.1),
        ([0, 0, 0, 0], [0.01, 0, 0, 0], 0.1),  # against the noise floor: 0.05 * sqrt(4)
        ([1, -math.inf, math.nan], [1, -math.inf, math.nan], 0),
        ([1, math.inf], [1, 6e4], math.inf),
        ([1, 2], [1, math.nan], math.inf),
        ([1, 2], [[1, 2]], math.inf),
    ],
)
def test_the_coarse_error(expected, got, error):
    assert coarse_error(np.array(expected, float), np.array(got, float)) == pytest.approx(error)


def test_the_worst_sample_decides():
    want = [{"y": np.array([1.0])}] * 2
    (check,) = Judge(0.02).at_precision("", "emulated", want, [{"y": np.array([1.0])}, {"y": np.array([1.05])}])
    assert (check.passed, error_over_tolerance([check])) == (False, pytest.approx(2.5))


@pytest.mark.parametrize("exact", [True, False])
def test_integers_must_be_equal_unless_the_recipe_allows_a_share(exact):
    want = np.arange(1000)
    got = np.where(want == 7, 8, want)
    (check,) = Judge(0.02, exact_integers=exact).at_precision("", "emulated", [{"y": want}], [{"y": got}])
    assert (check.error, check.passed) == (0.001, not exact)


def judged(want, got, **judge):
    (check,) = Judge(0.02, **judge).outputs("", "emulated", [{"y": want}], [{"y": got}], 0.02)
    return check


def head(seed=0):
    """Four rows of pixels, and three of scores."""
    random = np.random.default_rng(seed)
    return np.concatenate([random.uniform(0, 640, (1, 4, 500)), random.uniform(0, 1, (1, 3, 500)) ** 8], 1)


@pytest.mark.parametrize("layout", [(0, 1, 2), (0, 2, 1)])
def test_scores_beside_pixels_are_judged_alone(layout):
    want, halved = head(), head() * np.array([1, 1, 1, 1, 0.5, 0.5, 0.5])[:, None]
    assert judged(want.transpose(layout), want.transpose(layout).astype("float16")).passed
    check = judged(want.transpose(layout), halved.transpose(layout))
    assert (check.passed, check.error, check.detail) == (
        False,
        pytest.approx(0.5),
        f"in entries 4 to 6 of axis {layout.index(1)}",
    )


def test_what_a_concat_joined_is_judged_alone_through_a_reshape():
    op, boxes, scores = Builder(), placeholder("boxes", "float32", (500, 4)), placeholder("scores", "float32", (500, 3))
    graph = Graph(
        {"boxes": boxes, "scores": scores}, {"y": op.Reshape(op.Concat(boxes, op.Sigmoid(scores), axis=1), [-1])}
    )
    want = head()[0].T
    zeroed = want * [1, 1, 1, 1, 0, 0, 0]
    assert judged(want.ravel(), zeroed.ravel()).passed  # the data alone shows no part
    assert not judged(want.ravel(), zeroed.ravel(), parts=find_parts(graph)).passed


def test_a_small_output_has_its_own_scale():
    want = normal(100) * 1e-4
    check = judged(want, -want)
    assert (check.passed, check.error) == (False, pytest.approx(2))


def test_a_channel_that_training_switched_off_may_become_zero():
    want = normal(64, 32) * np.r_[1e-33, 1e-33, np.ones(30)]
    assert judged(want, want.astype("float16")).passed


@pytest.mark.parametrize(
    ("order", "passes"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 7, 8, 9], True),
        ([0, 1, 2, 4, 3, 5, 6, 7, 8, 9], True),  # these two are tied
        ([1, 0, 2, 3, 4, 5, 6, 7, 8, 9], False),
        ([9, 8, 7, 6, 5, 4, 3, 2, 1, 0], False),
        ([50, 51, 2, 3, 4, 5, 6, 7, 8, 9], False),
        ([0, 1, 2, 3, 4, 5, 6, 7, 8, 10], False),
    ],
)
def test_only_a_tie_may_change_a_ranking(order, passes):
    x = placeholder("x", "float32", (1, 100))
    graph = Graph({"x": x}, {"y": Builder().node("TopK", [x, [10]], {"axis": 1}, 2)[1]})
    values = np.r_[20, 18, 16, 14, 13.9999, 12, 10, 8, 6, 4, np.linspace(1, -1, 90)].astype("float32")[None]
    sets = find_sets(graph)
    ranks = ranks_of(graph, sets, [{"x": values}])
    assert judged(np.arange(10)[None], np.array([order]), sets=sets, ranks=ranks).passed is passes


def test_the_padding_of_a_list_with_no_known_score_excuses_no_row():
    want = np.zeros((1, 300, 6))
    want[0, 0] = 98.5, 22.4, 152.6, 79.1, 0.94, 0
    sets = [SetOutputs(("y",), (1,), "nms")]
    assert judged(want, want.astype("float16"), sets=sets).passed
    assert not judged(want, want[..., [0, 1, 2, 4, 3, 5]], sets=sets).passed


@pytest.mark.parametrize(("score", "shift", "passes"), [(0.99, 2, False), (0.99, 0.5, True), (0.6, 2, True)])
def test_after_a_tie_a_sure_detection_gives_way_only_to_the_same_box(score, shift, passes):
    want = np.array([[0.5, 0.5, 10.5, 10.5, score], [20.5, 0.5, 22.5, 3.5, 0.55]])
    got = want + np.array([[shift, 0, shift, 0, 0], [0] * 5])
    assert judged(want, got, sets=[SetOutputs(("y",), (0,), "nms", "y", 4, iou=0.5)]).passed is passes


def ranked_rows():
    boxes = np.abs(normal(1, 40, 4)) * 200 + 5.5
    return np.concatenate([boxes, np.linspace(0.9, 0.1, 40).reshape(1, 40, 1), np.arange(40).reshape(1, 40, 1) % 3], -1)


@pytest.mark.parametrize("column", [4, 5])
def test_behind_a_topk_with_no_known_score_each_column_counts(column):
    want, sets = ranked_rows(), [SetOutputs(("y",), (1,), "top", ordered=True)]
    assert not judged(want, want * (np.arange(6) != column), sets=sets).passed


def test_rows_behind_a_topk_that_differ_a_little_report_how_much():
    want, sets = ranked_rows(), [SetOutputs(("y",), (1,), "top", ordered=True)]
    check = judged(want, want * [1.01, 1, 1, 1, 1, 1], sets=sets)
    assert (check.passed, check.error) == (True, pytest.approx(0.01))


def test_a_trial_of_large_values_does_not_hide_an_error_on_small_ones():
    want = [{"y": normal(100)}, {"y": 255 * normal(100, seed=1)}]
    got = [{"y": want[0]["y"] * 0}, want[1]]
    assert Judge(0.02).outputs("", "emulated", want, got, 0.02)[0].passed
    assert not Judge(0.02, trials=["", "pixels"]).outputs("", "emulated", want, got, 0.02)[0].passed
