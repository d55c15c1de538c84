import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.rules import pooling
from tests.support.models import Const, assert_same, normal, single_node
from tests.support.rules import check_rule
from tests.support.spatial import by_runtime, check_where_it_applies, check_with_open_batch


@st.composite
def windows(draw, ranks=(1, 2, 3), dilated=True):
    spatial = draw(st.sampled_from(ranks))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(spatial)]

    attrs = {"kernel_shape": each(2, 3), "strides": each(1, 3), "dilations": each(1, 2 if dilated else 1)}
    attrs |= {"pads": each(0, 1) + each(0, 1), "ceil_mode": draw(st.integers(0, 1))}
    return normal(2, 2, *each(5, 7)), attrs


def by_definition(op, x, attrs):
    """Window by window. The reference and ONNX Runtime each get some of these forms wrong."""
    y = np.zeros(load(single_node(op, x, **attrs)[0]).outputs["y0"].shape, "float32")
    before, after = np.reshape(attrs["pads"], (2, -1))
    for place in np.ndindex(y.shape[2:]):
        corner = np.multiply(place, attrs["strides"]) - before
        taps = [corner + np.multiply(tap, attrs["dilations"]) for tap in np.ndindex(*attrs["kernel_shape"])]
        values = np.array([x[:, :, *tap] for tap in taps if (tap >= 0).all() and (tap < x.shape[2:]).all()])
        count = (
            sum((tap < x.shape[2:] + after).all() for tap in taps) if attrs.get("count_include_pad") else len(values)
        )
        if attrs.get("count_include_pad") and max(attrs["dilations"]) > 1:
            count = len(taps)
        p = attrs.get("p", 1)
        results = {"MaxPool": values.max(0), "AveragePool": values.sum(0) / count}
        y[:, :, *place] = results.get(op, (np.abs(values) ** p).sum(0) ** (1 / p))
    return [y]


def check(rule, op, window, **extra):
    x, attrs = window[0], window[1] | extra
    return check_where_it_applies(rule, op, x, expected=by_definition(op, x, attrs), **attrs)


KINDS = st.sampled_from([("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})])


@given(window=windows(), kind=KINDS)
def test_any_pool_runs_axis_by_axis(window, kind):
    rule = pooling.max_pool_axis_by_axis if kind[0] == "MaxPool" else pooling.average_pool_axis_by_axis
    check(rule, kind[0], window, **kind[1])


def test_a_wide_maximum_is_one_gather():
    graph = check_rule(pooling.max_pool_axis_by_axis, "MaxPool", normal(1, 2, 50), kernel_shape=[20], dilations=[2])
    assert [node.op for node in graph.nodes] == ["Gather", "ReduceMax"]


@given(window=windows([1], dilated=False), kind=KINDS)
def test_a_line_is_pooled_as_an_image(window, kind):
    check(pooling.pool_1d_as_2d, kind[0], window, **kind[1])


@given(window=windows([3], dilated=False), kind=KINDS)
def test_a_volume_is_pooled_in_two_steps(window, kind):
    check(pooling.pool_volume_as_two_pools, kind[0], window, **kind[1])


@given(window=windows(dilated=False), kind=KINDS)
def test_padding_can_be_a_node(window, kind):
    check(pooling.pool_after_padding, kind[0], window, ceil_mode=0, **kind[1])


@given(window=windows(dilated=False), counted=st.integers(0, 1))
def test_an_average_can_count_its_padding_and_be_rescaled(window, counted):
    check(pooling.average_pool_counting_padding, "AveragePool", window, count_include_pad=counted)


@given(window=windows(dilated=False), kind=KINDS)
def test_ceil_mode_is_more_padding(window, kind):
    check(pooling.pool_ceil_as_padding, kind[0], window, ceil_mode=1, **kind[1])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("size", [7, 8, 9])
def test_ceil_mode_needs_no_fixed_size(op, size):
    attrs = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    check_with_open_batch(pooling.pool_ceil_as_padding, op, normal(1, 2, size, size), open_axes=(2, 3), **attrs)


@given(window=windows(dilated=False), p=st.integers(1, 3))
def test_lp_pool_is_the_root_of_a_mean(window, p):
    check(pooling.lp_pool_as_average, "LpPool", window, p=p)


@pytest.mark.parametrize(("op", "spatial"), list(itertools.product(["GlobalAveragePool", "GlobalMaxPool"], [1, 2, 3])))
def test_a_global_pool_is_a_reduction(op, spatial):
    check_rule(pooling.global_pool_as_reduction, op, normal(2, 3, *[4] * spatial))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_a_global_lp_pool_is_a_norm(p):
    check_rule(pooling.global_lp_pool_as_mean, "GlobalLpPool", normal(2, 3, 4, 5), p=p)


@settings(max_examples=15)
@given(window=windows(), order=st.integers(0, 1))
def test_indices_name_the_first_maximum(window, order):
    x, attrs = np.round(window[0]), window[1] | {"storage_order": order, "outputs": 2}
    expected = by_runtime("MaxPool", x, **attrs)
    check_rule(pooling.max_pool_indices_by_comparison, "MaxPool", x, expected=expected, **attrs)


@pytest.mark.parametrize("shape", [None, Const([2, 2, 5, 7])])
def test_max_unpool_puts_each_value_back(shape):
    attrs = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = by_runtime("MaxPool", normal(2, 2, 4, 6), outputs=2, **attrs)
    check_rule(pooling.max_unpool_as_scatter, "MaxUnpool", *pooled, shape, **attrs)


@pytest.mark.parametrize("rule", [pooling.pool_volume_as_two_pools, pooling.max_pool_axis_by_axis])
def test_the_batch_may_stay_open(rule):
    check_with_open_batch(rule, "MaxPool", normal(3, 2, 4, 4, 4), kernel_shape=[2, 3, 2], strides=[2, 1, 1])


@pytest.mark.parametrize(
    ("op", "extra"), [("MaxPool", {}), *(("AveragePool", {"count_include_pad": n}) for n in (0, 1))]
)
@pytest.mark.parametrize("pad", [0, 1])
def test_a_window_that_is_larger_than_its_input_is_cut_to_it(op, extra, pad):
    x = normal(1, 2, 3, 5)
    attrs = {"kernel_shape": [640, 2], "strides": [640, 2], "dilations": [1, 1], "pads": [pad] * 4, "ceil_mode": 1}
    model, feeds = single_node(op, x, **attrs, **extra)
    graph = load(model)
    assert graph.nodes[0].attrs["kernel_shape"] == (3 + 2 * pad, 2)
    assert_same(Runner(graph)(feeds), {"y0": by_runtime(op, x, **attrs, **extra)[0]})
