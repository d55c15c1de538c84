"""Small TensorFlow functions with their sample inputs, by name. Only `tensorflow_zoo.py` imports this."""

import numpy as np
import tensorflow as tf

_random = np.random.default_rng(0)


def real(*shape):
    return _random.standard_normal(shape).astype("float32")


def whole(*shape, low=-9, high=10):
    return _random.integers(low, high, shape).astype("int32")


def resizes(x):
    forms = [(False, False), (True, False), (False, True)]
    return [
        resize(images=x, size=size, align_corners=corners, half_pixel_centers=half)
        for resize in (tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor)
        for corners, half in forms
        for size in ([11, 8], [2, 3])
    ]


def transposed_convolutions(x, kernel=real(3, 4, 2, 3), small=real(1, 1, 2, 3)):  # noqa: B008
    n, h, w = (tf.shape(x)[axis] for axis in range(3))
    return [
        tf.nn.conv2d_transpose(x, kernel, [n, 2 * h, 2 * w, 2], 2, "SAME"),
        tf.nn.conv2d_transpose(x, kernel, [n, 2 * h - 1, 2 * w - 1, 2], 2, "SAME"),
        tf.nn.conv2d_transpose(x, kernel, [n, 2 * h + 2, 2 * w + 2, 2], 2, "VALID"),
        tf.nn.conv2d_transpose(x, small, [n, 2 * h, 2 * w, 2], 2, "SAME"),
    ]


def convolutions(x, kernel=real(3, 2, 4, 6), depthwise=real(3, 3, 4, 2), grouped=real(3, 3, 2, 6)):  # noqa: B008
    return [
        tf.nn.relu6(4 * tf.nn.bias_add(tf.nn.conv2d(x, kernel, 2, "SAME"), np.arange(6, dtype="float32"))),
        tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2),
        tf.nn.atrous_conv2d(x, kernel, 2, "SAME"),
        tf.nn.conv2d(x, kernel, 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        tf.nn.conv2d(x, grouped, 1, "VALID"),
        tf.nn.depthwise_conv2d(x, depthwise, [1, 2, 2, 1], "SAME"),
        tf.nn.depthwise_conv2d(x, depthwise, [1, 1, 1, 1], "SAME", dilations=[2, 2]),
        tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        tf.nn.max_pool2d(x, [2, 3], 2, "SAME"),
        tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
    ]


@tf.function
def reversed_writes(x):
    """tf2onnx would stack these in the order of the trips."""
    count = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, size=count)
    for index in tf.range(count):
        rows = rows.write(count - 1 - index, x[index] * 2)
    return rows.stack()


@tf.function
def running_sums(x):
    rows = tf.TensorArray(tf.float32, size=0, dynamic_size=True, clear_after_read=False).write(0, x[0])
    for index in tf.range(1, tf.shape(x)[0]):
        rows = rows.write(index, rows.read(index - 1) + x[index])
    return rows.stack()


def partly_written(x):
    rows = tf.TensorArray(tf.float32, size=5, element_shape=[3])
    return tf.while_loop(lambda i, _: i < 2, lambda i, rows: (i + 1, rows.write(i, x[i])), (0, rows))[1].stack()


def branches(x, which):
    return [
        tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1),
        tf.switch_case(which, [lambda: x, lambda: -x, lambda: x * x]),
    ]


def fake_quant(x):
    limits = np.float32([-1, -2, 0.1]), np.float32([1, 0.5, 2])
    return [
        tf.quantization.fake_quant_with_min_max_args(x, -1.1, 0.9),
        tf.quantization.fake_quant_with_min_max_vars(x, -0.7, 1.0, num_bits=4, narrow_range=True),
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, *limits),
    ]


def spectrogram(x):
    return tf.abs(tf.signal.stft(x, 16, 8, 16))


# These also convert to TFLite's own operators.
PORTABLE = {
    "slices": (
        lambda x: [x[::-1, 1], x[..., -1], x[None, 1:, ..., None, ::2], x[-1, :, 3:0:-2], x[:, -2:, None][1:100]],
        real(3, 4, 5),
    ),
    "slices_at_run_time": (
        lambda x, i: [x[i], x[:, i, 1:], x[-i, ..., i], x[: tf.shape(x)[0] - 1]],
        real(3, 4, 5),
        np.int32(2),
    ),
    "resizes": (resizes, real(2, 5, 4, 3)),
    "convolutions": (convolutions, real(2, 8, 7, 4)),
    "transposed_convolutions": (transposed_convolutions, real(2, 3, 4, 3)),
    "pads": (
        lambda x: [
            *(tf.pad(x, [[2, 0], [1, 3]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
            tf.pad(x, [[0, 1], [1, 0]], constant_values=2.5),
        ],
        real(3, 4),
    ),
    "integer_arithmetic": (
        lambda a, b: [a // b, a % b, tf.add_n([a, a * b, a]), tf.reduce_prod(a, 0), tf.maximum(a, b), tf.abs(a)],
        whole(3, 4),
        np.int32([-4, 3, 7, -2]),
    ),
    "float_arithmetic": (
        lambda a, b: [
            a // b,
            a % b,
            tf.atan2(a, a * b),
            tf.math.squared_difference(a, b),
            tf.math.rsqrt(a * a),
            tf.round(a),
        ],
        real(3, 4),
        real(4),
    ),
    "activations": (
        lambda x: [
            *(f(x) for f in (tf.nn.elu, tf.nn.gelu, tf.nn.silu, tf.nn.softmax, tf.nn.log_softmax, tf.nn.softplus)),
            tf.nn.leaky_relu(x, 1.5),
            tf.clip_by_value(x, -1.0, 1.0),
            tf.nn.l2_normalize(x, -1),
        ],
        real(2, 3, 4),
    ),
    "gathers": (
        lambda x, i: [
            tf.gather(x, i, axis=2),
            tf.gather(x, i, axis=1, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather_nd(x, i[..., :2] % 2),
        ],
        real(2, 4, 5, 3),
        whole(2, 3, 2, low=0, high=4),
    ),
    "scatters": (
        lambda x, i: [tf.scatter_nd(i[:, None], x, [4, 3]), tf.math.unsorted_segment_sum(x, i - 1, 3)],
        real(5, 3),
        np.int32([1, 0, 1, 3, 1]),
    ),
    "choices": (
        lambda x, i: [
            tf.one_hot(i, 4, 2.0, -1.0),
            tf.one_hot(i, 3, axis=0),
            tf.compat.v1.where(i > 0, x, -x),
            tf.where(x > 0, x, 0.5),
            tf.argmax(x, 1),
            *tf.math.top_k(x, 2),
            tf.reduce_any(x > 1, 1),
        ],
        real(3, 3),
        np.int32([2, -1, 3]),
    ),
    "rearrangements": (
        lambda x: [
            tf.space_to_batch(x, [2, 3], [[1, 1], [0, 0]]),
            tf.batch_to_space(x, [2, 1], [[1, 0], [0, 2]]),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            tf.reverse(x, [1, 2]),
            tf.tile(x, [1, 2, 1, 1]),
            tf.stack(tf.unstack(x, 2), -1),
            tf.slice(x, [0, 1, 2, 0], [-1, 2, -1, 3]),
            tf.cumsum(x, 1, exclusive=True, reverse=True),
            *tf.split(x, [1, -1, 2], 2),
        ],
        real(2, 4, 6, 8),
    ),
    "products": (
        lambda a, b: [
            tf.matmul(a, b, transpose_b=True),
            tf.matmul(a, b, adjoint_a=True),
            tf.einsum("bij,bkj->bik", a, b),
        ],
        real(2, 3, 4),
        real(2, 3, 4),
    ),
    "spectrogram": (spectrogram, real(2, 48)),
    "branches": (lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1), real(2, 3)),
    "counted_loop": (
        lambda x: tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x + 1), (0, x))[1],
        real(2, 3),
    ),
}
TENSORFLOW_ONLY = {
    "reversed_writes": (reversed_writes, real(4, 3)),
    "running_sums": (running_sums, real(4, 3)),
    "partly_written": (partly_written, real(4, 3)),
    "map_and_scan": (
        lambda x: [tf.map_fn(lambda row: tf.map_fn(tf.tanh, row), x), tf.scan(tf.add, x, reverse=True)],
        real(3, 2, 2),
    ),
    "filtered_resizes": (
        lambda x: [
            tf.image.resize(tf.ensure_shape(x, [None, 6, 4, 2]), size, method, antialias=method == "bilinear")
            for method in ("area", "bicubic", "bilinear", "lanczos3")
            for size in ([4, 3], [9, 7])
        ],
        real(2, 6, 4, 2),
    ),
    "patches": (lambda x: tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"), real(2, 6, 5, 2)),
    "crops": (
        lambda x, boxes: [
            tf.image.crop_and_resize(x, boxes * 0.5, [1, 0, 1], size, method, extrapolation_value=7)
            for method in ("bilinear", "nearest")
            for size in ([3, 4], [1, 2])
        ],
        real(2, 6, 5, 2),
        np.float32([[0.1, 0.2, 1.3, 1.7], [1.5, 1.9, 0.3, 0.1], [-0.3, 0.7, 1.1, 2.7]]),  # plain, flipped, overhanging
    ),
    "loops_that_tf2onnx_writes": (lambda x: tf.linalg.band_part(tf.tanh(x), 0, -1), real(4, 4)),
    "cepstrum": (tf.signal.mfccs_from_log_mel_spectrograms, real(2, 8)),
    "cases": (branches, real(2, 3), np.int32(1)),
    "fake_quant": (fake_quant, real(20, 3)),
    "guarded_arithmetic": (
        lambda a, b: [
            *(f(a, b) for f in (tf.math.xlogy, tf.math.xdivy, tf.math.xlog1py, tf.truncatediv, tf.truncatemod)),
            tf.math.divide_no_nan(b, a),
            tf.math.multiply_no_nan(b, a),
            *(f(b) for f in (tf.math.log1p, tf.math.expm1, tf.math.erfc, tf.math.reciprocal, tf.nn.l2_loss)),
            tf.linalg.cross(a, b),
        ],
        np.float32([[0, 2.5, -7], [1, 0, 3]]),
        np.float32([[0.5, 2, 3], [4, 1, 0.25]]),
    ),
    "searches": (
        lambda x: [
            *(tf.searchsorted(tf.sort(x), x, side) for side in ("left", "right")),
            tf.raw_ops.Bucketize(input=x, boundaries=[-0.5, 0.0, 1.0]),
            tf.math.unsorted_segment_max(x, [1, 1], 3),
        ],
        real(2, 5),
    ),
    "batch_norm": (
        lambda x, v: [
            tf.compat.v1.nn.fused_batch_norm(x, v, -v, v, v * v, is_training=False)[0],
            tf.compat.v1.nn.fused_batch_norm(x, v, -v, is_training=True)[0],
        ],
        real(2, 3, 4, 5),
        real(5),
    ),
}
