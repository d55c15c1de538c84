import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import convolution
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import by_runtime, check_where_it_applies, check_with_open_batch


@st.composite
def layers(draw, op, ranks=(1, 2, 3)):
    spatial, group = draw(st.sampled_from(ranks)), draw(st.integers(1, 2))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(spatial)]

    attrs = {"strides": each(1, 3), "dilations": each(1, 2), "pads": each(0, 2) + each(0, 1), "group": group}
    sizes, kernel = each(5, 6), each(1, 3)
    if op == "ConvTranspose":
        attrs["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in attrs["strides"]]
        form = draw(st.sampled_from(["pads", "pads", "SAME_UPPER", "SAME_LOWER", "output_shape"]))
        if form != "pads":
            del attrs["pads"], attrs["output_padding"]
            kernel = [3] * spatial
            lengths = [max(size * stride - 1, size) for size, stride in zip(sizes, attrs["strides"], strict=True)]
            attrs |= {"output_shape": lengths} if form == "output_shape" else {"auto_pad": form}
    w = normal(*((3 * group, 2) if op == "Conv" else (2 * group, 3)), *kernel, seed=1)
    return op, [normal(2, 2 * group, *sizes), draw(st.sampled_from([w, Const(w)])), normal(3 * group)], attrs


def check(rule, layer):
    op, operands, attrs = layer
    return check_where_it_applies(rule, op, *operands, expected=by_runtime(op, *operands, **attrs), **attrs)


@given(layer=st.one_of(layers("Conv", [1]), layers("ConvTranspose", [1])))
def test_a_line_is_convolved_as_an_image(layer):
    check(convolution.conv_1d_as_2d, layer)


@given(layer=st.one_of(layers("Conv", [2]), layers("ConvTranspose", [2])))
def test_a_run_time_bias_is_added_afterwards(layer):
    check(convolution.conv_with_bias_apart, layer)


@given(layer=layers("Conv", [3]))
def test_a_volume_takes_one_2d_convolution(layer):
    graph = check(convolution.conv_volume_as_planes, layer)
    assert [node.output.rank for node in graph.nodes if node.op == "Conv"] == [4]


@given(layer=layers("Conv"))
def test_padding_can_be_a_node(layer):
    check(convolution.conv_after_padding, layer)


@given(layer=layers("Conv"))
def test_a_convolution_is_a_product_of_patches(layer):
    check(convolution.conv_as_matmul, layer)


@given(layer=layers("ConvTranspose"))
def test_a_transposed_convolution_can_be_cropped_afterwards(layer):
    check(convolution.transposed_conv_then_crop, layer)


@given(layer=layers("ConvTranspose"))
def test_a_transposed_convolution_is_a_convolution_for_each_phase(layer):
    check(convolution.transposed_conv_as_conv, layer)


@given(spatial=st.integers(2, 3), stride=st.integers(1, 3), dilation=st.integers(1, 2), pad=st.integers(0, 2))
def test_col2im_sums_the_blocks_that_overlap(spatial, stride, dilation, pad):
    image, block = np.array([6, 7, 5][:spatial]), np.array([2, 3, 1][:spatial])
    places = math.prod((image + pad + 1 - (block - 1) * dilation - 1) // stride + 1)
    attrs = {"strides": [stride] * spatial, "dilations": [dilation] * spatial, "pads": [pad] * spatial + [1] * spatial}
    operands = normal(2, 2 * math.prod(block), places), Const(image), Const(block)
    check_rule(convolution.col2im_as_transposed_conv, "Col2Im", *operands, **attrs)


@given(
    kernel=st.integers(2, 4),
    length=st.integers(1, 6),
    dilation=st.integers(1, 2),
    past=st.booleans(),
    silu=st.booleans(),
)
def test_a_causal_convolution_hands_on_its_state(kernel, length, dilation, past, silu):
    state = normal(2, 3, (kernel - 1) * dilation, seed=2) if past else None
    operands = normal(2, 3, length), Const(normal(3, 1, kernel, seed=1)), Const(normal(3)), state
    attrs = {"dilation": dilation, "activation": "silu" if silu else "none"}
    check_rule(convolution.causal_conv_as_conv, "CausalConvWithState", *operands, outputs=2, **attrs)


@pytest.mark.parametrize(
    ("rule", "op"),
    [
        (convolution.conv_volume_as_planes, "Conv"),
        (convolution.conv_as_matmul, "Conv"),
        (convolution.transposed_conv_as_conv, "ConvTranspose"),
    ],
)
def test_the_batch_may_stay_open(rule, op):
    check_with_open_batch(rule, op, normal(3, 2, 4, 4, 4), Const(normal(2, 2, 2, 2, 2)), strides=[2, 1, 2])
