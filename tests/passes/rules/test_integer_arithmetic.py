import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Builder, Decline, Graph, placeholder, rewrite
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.precision.emulate import emulate
from edgedeploy.passes.rules import integer_arithmetic as rules
from tests.support.maths import check, few, seeds, shapes, whole
from tests.support.models import Const

EDGES = np.array([-(2**31), -(2**31) + 1, -2049, -2048, -1, 0, 1, 2048, 2049, 2**31 - 2, 2**31 - 1], "int32")
types = st.sampled_from(["int32", "int64"])


@pytest.mark.parametrize("op", ["Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
def test_neighbours_compare_exactly_across_the_whole_range(op):
    check(rules.integer_comparison_as_equality, op, EDGES, EDGES[:, None])


@few
@given(seed=seeds)
def test_bounded_integers_are_exact_as_fp16(seed):
    op, x = Builder(), placeholder("x", "int32", (4, 4))
    small = op.Clip(x, -22, 22)
    graph = Graph({"x": x}, {"y": op.MatMul(small, small)})
    graph = rewrite(graph, lambda op, node: rules.small_integers_as_floats(op, node) if node.op == "MatMul" else None)
    data = whole(4, 4, seed=seed)
    got = Runner(emulate(graph, "fp16", typed=False))({"x": data})["y"]
    np.testing.assert_array_equal(got, data.clip(-22, 22) @ data.clip(-22, 22))


def test_unbounded_integers_never_pass_through_fp16():
    with pytest.raises(Decline, match="2048"):
        check(rules.small_integers_as_floats, "Greater", EDGES, EDGES)


@few
@given(shape=shapes(), seed=seeds, dtype=types)
def test_large_integers_survive_a_move_as_floats(shape, seed, dtype):
    x, fill = whole(*shape, seed=seed, dtype=dtype), Const(123_456_789, dtype)
    check(rules.integers_moved_as_digits, "Pad", x, Const([1] * 2 * len(shape)), fill, targets=["myriad"])
    check(rules.integers_moved_as_digits, "Tile", x, Const([2] * len(shape)), targets=["myriad"])


@few
@given(shape=shapes(), seed=seeds, dtype=types)
def test_a_quotient_is_truncated(shape, seed, dtype):
    a, b = whole(*shape, seed=seed, dtype=dtype), whole(*shape, seed=seed + 1, limit=5000, dtype=dtype) | 1
    check(rules.division_of_magnitudes, "Div", a, b)


def test_the_lowest_integer_can_be_divided():
    b = np.array([1, 2, -2, 3, 7, -4096, 2**31 - 1, 1 - 2**31], "int32")
    want = np.trunc(EDGES[:, None].astype(float) / b).astype("int32")
    check(rules.division_of_magnitudes, "Div", EDGES[:, None], b, expected=[want])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_powers_are_exact(dtype):
    pairs = [(x, n) for x in range(-7, 8) for n in (-3, -2, 0, 1, 2, 5, 11, 30, 64, 1001) if abs(x) ** abs(n) < 2**31]
    x, n = np.array([pair for pair in pairs if pair[0] or pair[1] >= 0], dtype).T
    want = np.array([int(int(base) ** int(power)) for base, power in zip(x, n, strict=True)], dtype)
    check(rules.integer_power_by_squaring, "Pow", x, n, expected=[want])


@few
@given(shape=shapes(max_rank=3), seed=seeds, dtype=types, op=st.sampled_from(["BitwiseOr", "BitwiseXor"]))
def test_bit_operations_follow_twos_complement(shape, seed, dtype, op):
    a, b = whole(*shape, seed=seed, dtype=dtype), whole(shape[-1], seed=seed + 1, dtype=dtype)
    check(rules.bitwise_not_as_difference, "BitwiseNot", a)
    check(rules.bitwise_or_as_and, op, a, b, targets=["myriad"])
    check(rules.low_bits_as_remainder, "BitwiseAnd", a, Const(2 ** (seed % 30) - 1, dtype))


@pytest.mark.parametrize("other", [EDGES[:, None], Const(0x50A05, "int32"), Const(-256, "int32")])
def test_bitwise_and_holds_at_the_edges(other):
    check(rules.bitwise_and_as_products, "BitwiseAnd", EDGES, other)


def test_bitwise_and_holds_on_all_64_bits():
    a, b = (whole(40, seed=seed, limit=2**63 - 2, dtype="int64") for seed in (0, 1))
    check(rules.bitwise_and_as_products, "BitwiseAnd", a, b, targets=["rtx"])


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("amount", [np.arange(-2, 35, dtype="int32")[:, None], Const(5, "int32")])
def test_a_shift_keeps_the_sign_and_may_pass_the_width(direction, amount):
    check(rules.shift_as_powers_of_two, "BitShift", EDGES, amount, direction=direction)
