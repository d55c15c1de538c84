import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.passes.rules import normalisation as rules
from tests.support.maths import check, check_open_axes, few, in_half, seeds, shape_and_axis, shapes
from tests.support.models import Const, normal


def weights(*shape, count=2):
    return [Const(normal(*shape, seed=seed + 1)) for seed in range(count)]


@few
@given(where=shape_and_axis(), count=st.integers(1, 2), outputs=st.integers(1, 3))
def test_layer_and_rms_norm_span_the_trailing_axes(where, count, outputs):
    shape, axis = where
    x, attrs = normal(*shape) + 1, {"axis": axis, "epsilon": 0.01}
    check(
        rules.layer_norm_as_means,
        "LayerNormalization",
        x,
        *weights(*shape[axis:], count=count),
        outputs=outputs,
        **attrs,
    )
    check(rules.rms_norm_as_mean, "RMSNormalization", x, *weights(*shape[axis:], count=1), **attrs)


@few
@given(batch=st.integers(1, 2), groups=st.integers(1, 3), each=st.integers(1, 3), space=shapes(1, 3, 2))
def test_instance_and_group_norm_scale_each_channel(batch, groups, each, space):
    x, scales = normal(batch, groups * each, *space), weights(groups * each)
    check(rules.instance_norm_as_means, "InstanceNormalization", x, *scales, epsilon=0.01)
    check(rules.group_norm_as_means, "GroupNormalization", x, *scales, num_groups=groups, epsilon=0.01)


def test_group_norm_takes_any_batch_and_image_size():
    axes = {0: {0: "n", 2: "h", 3: "w"}}
    check_open_axes(
        rules.group_norm_as_means, "GroupNormalization", normal(2, 6, 3, 5), *weights(6), axes=axes, num_groups=2
    )


@few
@given(shape=shapes(2, 5, 2), training=st.booleans())
def test_batch_norm_takes_run_time_statistics(shape, training):
    statistics = [normal(shape[1], seed=3), abs(normal(shape[1], seed=4))]
    operands = [normal(*shape), *weights(shape[1]), *statistics]
    attrs = {"training_mode": int(training), "outputs": 3 if training else 1, "epsilon": 0.01}
    check(rules.batch_norm_as_scale_and_shift, "BatchNormalization", *operands, **attrs)


@few
@given(where=shape_and_axis(), seed=seeds, p=st.integers(1, 2))
def test_mvn_and_lp_norm_work_on_any_axis(where, seed, p):
    x = normal(*where[0], seed=seed)
    check(rules.mvn_as_means, "MeanVarianceNormalization", x, axes=[where[1]])
    check(rules.lp_norm_as_reduction, "LpNormalization", x, axis=where[1], p=p)


def test_zero_and_huge_rows_normalise_in_fp16():
    x = np.array([[0, 0], [3e4, -4e4], [3e-6, 4e-6]], "float32")
    np.testing.assert_allclose(in_half("LpNormalization", x), [[0, 0], [0.6, -0.8], [0.6, 0.8]], atol=0.01)
    np.testing.assert_array_equal(in_half("MeanVarianceNormalization", np.ones((2, 4), "float32"), axes=[1]), 0)


@few
@given(shape=shapes(2, 4, max_size=6), size=st.integers(1, 8), beta=st.floats(0.25, 1.5))
def test_lrn_takes_even_and_oversized_windows(shape, size, beta):
    check(rules.lrn_as_shifted_sums, "LRN", normal(*shape, scale=3), size=size, alpha=0.5, beta=beta, bias=1.5)


@given(where=shape_and_axis(), seed=seeds, op=st.sampled_from(["Softmax", "LogSoftmax"]))
@few
def test_the_softmax_family_works_on_any_axis(where, seed, op):
    shape, axis = where
    x = normal(*shape, seed=seed, scale=30)
    check(rules.softmax_as_exponentials, op, x, axis=axis)
    check(rules.softmax_on_last_axis, "Softmax", np.stack([x, -x], -1), axis=axis % len(shape))
    check(rules.hardmax_as_argmax, "Hardmax", (x / 30).round(), axis=axis)


def test_log_softmax_keeps_a_masked_class_at_minus_infinity():
    x = np.array([[1000, -np.inf, 1000]], "float32")
    np.testing.assert_allclose(in_half("LogSoftmax", x), [[-np.log(2), -np.inf, -np.log(2)]], atol=1e-3)
