import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import scatter
from tests.support.models import Const, normal
from tests.support.rules import check_rule
from tests.support.spatial import check_with_open_batch, integers

REDUCTIONS = ["none", "add", "mul", "max", "min", "mean"]


def data(shape, whole, seed):
    return integers(-3, 4, *shape, seed=seed) if whole else normal(*shape, seed=seed)


def check(op, x, indices, updates, **attrs):
    check_rule(scatter.constant_scatter_as_gathers, op, x, Const(indices), updates, **attrs)
    check_rule(scatter.scatter_by_comparison, op, x, indices, updates, **attrs)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("axis", "shape"), [(0, (5, 4, 2)), (-2, (3, 6, 2)), (1, (2, 3, 1))])
def test_elements_that_collide_are_reduced(reduction, axis, shape, whole):
    operands = data((3, 4, 2), whole, 0), integers(-3, 3, *shape), data(shape, whole, 1)
    check("ScatterElements", *operands, axis=axis, reduction=reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_rows_that_collide_are_reduced(reduction, depth):
    updates = normal(2, 4, *(3, 4, 2)[depth:], seed=1)
    check("ScatterND", normal(3, 4, 2), integers(-2, 2, 2, 4, depth), updates, reduction=reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_batch_may_stay_open(reduction):
    operands = normal(3, 4), integers(-4, 4, 3, 5), normal(3, 5, seed=1)
    attrs = {"axis": 1, "reduction": reduction, "batched": ("x0", "x1", "x2")}
    check_with_open_batch(scatter.scatter_by_comparison, "ScatterElements", *operands, **attrs)


def test_more_updates_than_fp16_counts_go_in_batches():
    operands = normal(30), integers(0, 40, 2500) % 30, normal(2500, seed=1)
    graph = check_rule(scatter.scatter_by_comparison, "ScatterElements", *operands)
    assert [node.op for node in graph.nodes].count("Where") == 2


@given(depth=st.integers(1, 3), seed=st.integers(0, 9))
def test_scatter_nd_is_a_scatter_of_rows(depth, seed):
    indices = np.random.default_rng(seed).permutation(list(np.ndindex(*(3, 4, 2)[:depth])))[:3]
    updates = normal(3, *(3, 4, 2)[depth:], seed=1)
    check_rule(scatter.scatter_nd_as_elements, "ScatterND", normal(3, 4, 2), indices, updates)


@given(lines=st.lists(st.sets(st.integers(0, 3), min_size=1).map(sorted), min_size=1, max_size=3))
def test_assignment_to_a_slice_needs_no_table(lines):
    indices = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    updates = normal(*indices.shape[:-1], *[4] * (3 - len(lines)), seed=1)
    graph = check_rule(scatter.slice_assignment_as_concat, "ScatterND", normal(4, 4, 4), Const(indices), updates)
    assert {node.op for node in graph.nodes} <= {"Slice", "Concat"}
