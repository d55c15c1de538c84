import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph.load import load
from edgedeploy.passes.nms.padder import pad_graph
from tests.support.detection import METHODS, by_runtime, integers, parse, run_trimmed
from tests.support.models import assert_same, normal

INPUTS = "float[7, 4] x, bool[7] keep, bool[7] other"
# `a` is [n, 4], `b` is [m, 4], `at` holds a's rows in x, and `n` is a vector of one.
START = f"""
    {integers(zero=[0], one=[1], two=[2], five=[5], back=[-1], end=[2**63 - 1], begin=[-(2**63)], s0=0, s1=1, s2=2)}
    a = Compress <axis = 0> (x, keep)
    b = Compress <axis = 0> (x, other)
    found = NonZero(keep)
    at = Squeeze(found, zero)
    n = Shape <end = 1> (a)
    count = Squeeze(n, zero)
"""
CLIP_AND_PAD = """
    over = Greater(n, five)
    size = Where(over, five, n)
    clipped = Slice(a, zero, size, zero)
    length = Shape <end = 1> (clipped)
    missing = Sub(five, length)
    pads = Concat <axis = 0> (zero, zero, missing, zero)
    y = Pad(clipped, pads)"""
FILL_UP = """
    seven = Add(five, two)
    missing = Sub(seven, n)
    zeros = ConstantOfShape <value = int64[1] {0}> (missing)
    index = Concat <axis = 0> (at, zeros)
    y = Gather(x, index)"""
TAILS = {
    "clip and pad": CLIP_AND_PAD,
    "fill up": FILL_UP,
    "concat": "y = Concat <axis = 0> (a, x, b, a)",
    "concat across": "e = Exp(a) y = Concat <axis = -1> (a, e)",
    "last rows": "from = Neg(two) y = Slice(a, from, end, zero)",
    "all but the last": "y = Slice(a, zero, back, zero)",
    "every second": "y = Slice(a, one, end, zero, two)",
    "reversed": "c = Concat <axis = 0> (a, x) y = Slice(c, back, begin, zero, back)",
    "window": "to = Add(n, two) y = Slice(x, n, to, zero)",
    "pad in front": "pads = Concat <axis = 0> (n, one, one, zero) y = Pad(b, pads)",
    "flatten": "y = Reshape(a, back)",
    "regroup": "s = Concat <axis = 0> (back, two) y = Reshape(a, s)",
    "transpose": "t = Transpose(a) y = Unsqueeze(t, one)",
    "split": "p, y = Split <axis = 1, num_outputs = 2> (a)",
    "range": "y = Range(s1, count, s2)",
    "count down": "d = Neg(s1) y = Range(count, s0, d)",
    "tile": "r = Concat <axis = 0> (n, one) y = Tile(x, r)",
    "size": "y = Size(a)",
    "pairs": "p = Unsqueeze(a, one) q = Unsqueeze(b, zero) y = Sub(p, q)",
    "equal lengths by other routes": "g = Gather(x, at) y = Mul(a, g)",
    "expand": "s = Concat <axis = 0> (n, two) y = Expand(count, s)",
    "integer division": "d = Add(at, one) y = Div(five, d)",
    "sum": "y = ReduceSum(a, zero)",
    "product": "y = ReduceProd <keepdims = 0> (a, zero)",
    "maximum": "c = Concat <axis = 0> (x, a) e = Exp(c) d = Neg(e) y = ReduceMax(d, zero)",
    "mean": "c = Concat <axis = 0> (x, a) y = ReduceMean(c, zero)",
    "reduction across": "y = ReduceL2(a, one)",
    "argmin": "c = Concat <axis = 0> (a, x) e = Exp(c) y = ArgMin(e)",
    "sort": "v, y = TopK <axis = 0> (a, n)",
    "smallest few": "k = Min(n, two) y, i = TopK <axis = 0, largest = 0> (a, k)",
    "cumulative sum": "y = CumSum <reverse = 1> (a, s0)",
    "softmax across": "y = Softmax(a)",
    "matrix product": "t = Transpose(a) y = MatMul(t, a)",
    "gather from the end": "c = Concat <axis = 0> (x, a) y = Gather(c, back)",
    "gather elements": "v, i = TopK <axis = 0> (a, n) y = GatherElements(a, i)",
    "filter twice": "z = Sub(a, a) g = Greater(a, z) w = NonZero(g) t = Transpose(w) y = GatherND(a, t)",
    "scatter": "i = Unsqueeze(at, one) u = Neg(a) y = ScatterND(x, i, u)",
    "scatter from the end": 'j = Sub(back, at) i = Unsqueeze(j, one) y = ScatterND <reduction = "add"> (x, i, a)',
    "scatter elements": "i = Unsqueeze(at, one) u = Slice(a, zero, one, one) y = ScatterElements(x, i, u)",
    "branches": """few = Less(count, s2)
        y = If (few) <then_branch = yes () => (float[] p) { p = Neg(b) },
                      else_branch = no () => (float[] q) { q = Concat <axis = 0> (a, a) }>""".replace(
        "float[] ", "float[?, 4] "
    ),
}


def padded(model):
    result = pad_graph(load(model), METHODS["tensor"]())
    assert not result.left
    assert all(value.is_static for node in result.graph.nodes for value in node.outputs)
    return result.graph


def masks():
    random = np.random.default_rng(0)
    rows = [np.zeros(7, bool), np.ones(7, bool), np.arange(7) == 3, *(random.random((4, 7)) < 0.5)]
    return [
        {"x": normal(7, 4), "keep": keep, "other": other} for keep, other in zip(rows, rows[2:] + rows[:2], strict=True)
    ]


@pytest.mark.parametrize("tail", TAILS)
def test_a_padded_graph_has_fixed_shapes_and_the_same_results(tail):
    model = parse(INPUTS, "y", START + TAILS[tail])
    graph = padded(model)
    for feeds in masks()[tail in ("sort", "smallest few", "gather elements") :]:
        assert_same(run_trimmed(graph, feeds), by_runtime(model, feeds))


@pytest.mark.parametrize(("tail", "shape"), [(CLIP_AND_PAD, (5, 4)), (FILL_UP, (7, 4))])
def test_padding_back_to_a_fixed_length_needs_no_length_output(tail, shape):
    graph = padded(parse(INPUTS, "y", START + tail))
    assert (list(graph.outputs), graph.outputs["y"].shape, graph.lengths) == (["y"], shape, {})


def test_a_run_time_length_of_one_broadcasts():
    model = parse(INPUTS, "y", START + "y = Add(a, b)")
    feeds = {"x": normal(7, 4), "keep": np.arange(7) == 2, "other": np.arange(7) > 2}
    assert_same(run_trimmed(padded(model), feeds), {"y": feeds["x"][2] + feeds["x"][3:]})


def test_an_operator_with_no_padded_form_gets_the_true_shape():
    model = parse(INPUTS, "y", START + "y = Softmax <axis = 0> (a)")
    result = pad_graph(load(model), METHODS["tensor"]())
    assert [node.op for node, _ in result.left] == ["Softmax"]
    feeds = masks()[3]
    assert_same(run_trimmed(result.graph, feeds), by_runtime(model, feeds))


def test_a_size_that_nothing_bounds_is_left_dynamic():
    model = parse("int64[1] n", "y", "y = ConstantOfShape(n)")
    ((_, reason),) = pad_graph(load(model), METHODS["tensor"]()).left
    assert "bounds" in reason


def test_a_second_stage_convolves_the_boxes_that_were_found():
    body = f"""{integers(zero=[0], one=[1])}
        chosen = Compress <axis = 0> (boxes, keep)
        rows = Shape <end = 1> (chosen)
        images = ConstantOfShape <value = int64[1] {{0}}> (rows)
        crops = RoiAlign <output_height = 3, output_width = 3, sampling_ratio = 2> (image, chosen, images)
        features = Conv(crops, kernel)
        y = Flatten(features)"""
    model = parse("float[1, 2, 8, 8] image, float[3, 4] boxes, bool[3] keep, float[5, 2, 3, 3] kernel", "y", body)
    boxes = np.array([[0, 0, 4, 4], [1, 2, 7, 6], [3, 3, 6, 7]], "float32")
    feeds = {
        "image": normal(1, 2, 8, 8),
        "boxes": boxes,
        "keep": np.array([1, 0, 1], bool),
        "kernel": normal(5, 2, 3, 3),
    }
    assert_same(run_trimmed(padded(model), feeds), by_runtime(model, feeds))


@pytest.mark.parametrize("shape", [(5,), (3, 4, 5), (70, 70)])
def test_non_zero_lists_coordinates_in_order(shape):
    graph = padded(parse(f"float{list(shape)} x", "y", "y = NonZero(x)"))
    x = np.maximum(normal(*shape), 0)
    assert_same(run_trimmed(graph, {"x": x}), {"y": np.array(np.nonzero(x))})


@given(st.integers(0, 99), st.booleans(), st.sampled_from([None, 0, 1]))
def test_unique_gives_all_four_outputs(seed, in_order, axis):
    attrs = f"sorted = {int(in_order)}" + ("" if axis is None else f", axis = {axis}")
    model = parse("float[5, 3] x", "y i j c", f"y, i, j, c = Unique <{attrs}> (x)")
    feeds = {"x": np.random.default_rng(seed).integers(-1, 1, (5, 3)).astype("float32")}
    assert_same(run_trimmed(padded(model), feeds), by_runtime(model, feeds))
