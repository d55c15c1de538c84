import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.graph.load import load
from edgedeploy.passes.rules import matrices as rules
from tests.support.maths import check, few, lowered, seeds, shapes, whole
from tests.support.models import Const, normal, single_node

flags = st.integers(0, 1)
sizes = st.integers(1, 4)


@pytest.mark.parametrize("rule", [rules.gemm_as_matmul, rules.matmul_as_conv])
@given(
    lead=shapes(0, 3),
    k=sizes,
    n=sizes,
    flip_a=flags,
    flip_b=flags,
    bias=st.integers(0, 3),
    beta=st.sampled_from([0.0, 0.5]),
)
def test_gemm_takes_every_attribute_and_bias(rule, lead, k, n, flip_a, flip_b, bias, beta):
    a, b = normal(*lead, k), normal(k, n, seed=1)
    a = a.swapaxes(-1, -2) if flip_a and lead else a
    c = [None, Const(2.0), Const(normal(n, seed=2)), normal(*lead, n, seed=3)][bias]
    check(rule, "Gemm", a, Const(b.T if flip_b else b), c, transA=flip_a, transB=flip_b, alpha=0.25, beta=beta)


@given(lead=shapes(0, 3), k=sizes, n=sizes, ones=st.integers(0, 2), left=st.booleans())
def test_constant_weights_on_either_side_become_a_convolution(lead, k, n, ones, left):
    x, weights = normal(*lead, k), normal(*[1] * ones, k, n, seed=1)
    operands = (Const(weights.swapaxes(-1, -2)), x.swapaxes(-1, -2) if lead else x) if left else (x, Const(weights))
    graph = check(rules.matmul_as_conv, "MatMul", *operands)
    assert [node.op for node in graph.nodes if node.op in ("Conv", "MatMul")] == ["Conv"]


def test_the_rows_of_a_sequence_become_a_squarish_image():
    model, _ = single_node("MatMul", normal(1, 128, 12), Const(normal(12, 5)))
    (conv,) = (node for node in lowered(load(model)).nodes if node.op == "Conv")
    assert conv.inputs[0].shape == (1, 12, 8, 16)


@few
@given(lead=shapes(0, 3), k=sizes)
def test_a_vector_may_stand_on_either_side(lead, k):
    check(rules.vectors_as_matrices, "MatMul", normal(*lead, k), normal(k, seed=1))
    check(rules.vectors_as_matrices, "MatMul", normal(k, seed=1), normal(*lead, k, 2))


@few
@given(batch=shapes(2, 4, max_size=3), seed=seeds)
def test_batches_broadcast_at_any_rank(batch, seed):
    left, right = (
        [size if (seed >> (2 * axis + side)) & 1 else 1 for axis, size in enumerate(batch)] for side in (0, 1)
    )
    check(rules.batch_on_one_axis, "MatMul", normal(*left, 2, 3), normal(*right[seed % 3 :], 3, 4, seed=1))
    check(rules.batch_as_rows, "MatMul", normal(*batch, 2, 3), normal(3, 4, seed=1))


@few
@given(batch=shapes(0, 2), k=sizes, seed=seeds)
def test_a_product_of_integers_is_exact(batch, k, seed):
    a, b = whole(*batch, 2, k, seed=seed, limit=20_000), whole(k, 3, seed=seed + 1, limit=20_000)
    check(rules.matmul_as_sum_of_products, "MatMul", a, b)


@few
@given(rows=sizes, groups=sizes, picks=sizes, flip=flags, biased=flags)
def test_each_row_meets_its_own_groups(rows, groups, picks, flip, biased):
    weights = normal(groups, 3, 2, seed=1)
    chosen = np.random.default_rng(0).integers(0, groups, (rows, picks))
    operands = [normal(rows, 3), Const(weights.swapaxes(1, 2) if flip else weights), chosen]
    bias = Const(normal(groups, 2, seed=2)) if biased else None
    check(rules.grouped_matmul_as_selection, "GroupedMatMul", *operands, bias, transB=flip)


@few
@given(batch=shapes(0, 2), size=st.integers(1, 6), seed=seeds)
def test_a_determinant_equals_the_reference(batch, size, seed):
    check(rules.determinant_by_minors, "Det", normal(*batch, size, size, seed=seed))


def test_a_large_determinant_is_declined():
    with pytest.raises(Decline, match="10x10"):
        check(rules.determinant_by_minors, "Det", normal(11, 11))
