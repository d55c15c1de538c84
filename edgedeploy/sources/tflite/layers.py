"""TFLite's layers with weights or windows, and MediaPipe's custom ones."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from edgedeploy.sources import formulas
from edgedeploy.sources.emit import Emitter, Tensor, Unsupported
from edgedeploy.sources.formulas import channels_first, channels_last
from edgedeploy.sources.tflite.call import Call, Formula, activation

_SAME = 1  # in the C structs that MediaPipe stores as options; the schema numbers it otherwise


def _permuted(op: Emitter, x: Tensor, perm: Sequence[int]) -> Tensor:
    if x.const is not None:
        return op.constant(x.const.transpose(perm))
    return Tensor(op, op.Transpose(x, perm=perm).name, x.dtype, tuple(x.dims[axis] for axis in perm))


def _to_planes(op: Emitter, x: Tensor) -> Tensor:
    return _permuted(op, x, [0, x.rank - 1, *range(1, x.rank - 1)])


def _steps(call: Call, axes: str) -> dict[str, Any]:
    return {
        "strides": [call.option(f"stride{axis}") for axis in axes],
        "dilations": [call.option(f"dilation{axis}Factor", 1) for axis in axes],
    }


def _convolve(op: Emitter, call: Call, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    rank, options = weights.rank, _steps(call, "DHW"[5 - weights.rank :])
    options["group"] = (x.dims[-1] or 0) // (weights.dims[1] or 1) or 1
    if call.same_padding and set(options["strides"]) == {1}:  # runtimes refuse auto_pad with dilations
        spare = [((size or 1) - 1) * gap for size, gap in zip(weights.dims[2:], options["dilations"], strict=True)]
        options["pads"] = [each // 2 for each in spare] + [each - each // 2 for each in spare]
    elif call.same_padding:
        options["auto_pad"] = "SAME_UPPER"
    return channels_last(op, op.Conv(channels_first(op, x, rank), weights, bias, **options), rank)


def _conv(perm: Sequence[int]) -> Formula:
    return lambda op, call, x, weights, bias=None: _convolve(op, call, x, _permuted(op, weights, perm), bias)


def _conv_transpose(perm: Sequence[int]) -> Formula:
    def formula(
        op: Emitter, call: Call, sizes: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        rank = len(perm)
        size = op.Slice(sizes, [1], [-1]) if sizes.const is None else tuple(sizes.ints()[1:-1])
        planes, kernel, steps = _to_planes(op, x), _permuted(op, weights, perm), _steps(call, "DHW"[5 - rank :])
        y = formulas.conv_transpose(op, planes, kernel, size, same=call.same_padding, bias=bias, **steps)
        return channels_last(op, y, rank)

    return formula


def _conv_transpose_bias(op: Emitter, call: Call, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    padding, across, down = struct.unpack_from("<3i", call.custom)
    strides, pads = [down, across], [0] * 4
    if padding == _SAME:
        for axis, (size, kernel, stride) in enumerate(zip(x.dims[1:3], weights.dims[1:3], strides, strict=True)):
            if size is None or kernel is None:
                raise Unsupported("its padding depends on a size that is not fixed")
            spare = max(kernel - (size - 1) % stride - 1, 0)
            pads[axis], pads[axis + 2] = spare // 2, spare - spare // 2
    kernels = _permuted(op, weights, [3, 0, 1, 2])
    return channels_last(op, op.ConvTranspose(channels_first(op, x), kernels, bias, strides=strides, pads=pads))


def _pool(op: Emitter, call: Call, x: Tensor) -> Tensor:
    options = {
        "kernel_shape": [call.option("filterHeight"), call.option("filterWidth")],
        "strides": _steps(call, "HW")["strides"],
        "auto_pad": "SAME_UPPER" if call.same_padding else "VALID",
    }
    planes = channels_first(op, x)
    if call.name == "L2_POOL_2D":
        return channels_last(op, op.Sqrt(op.AveragePool(planes * planes, **options)))
    return channels_last(op, (op.MaxPool if call.name == "MAX_POOL_2D" else op.AveragePool)(planes, **options))


def _window(call: Call, x: Tensor | None = None) -> tuple[int, int]:
    """The window of MediaPipe's pooling pair, which steps by its own size."""
    _, across, down, width, height = struct.unpack_from("<5i", call.custom)
    if (across, down) != (width, height):
        raise Unsupported("its windows overlap or leave gaps")
    if x and any(size is None or size % step for size, step in zip(x.dims[1:3], (height, width), strict=True)):
        raise Unsupported("its windows do not tile the input")
    return height, width


def _max_pool_with_argmax(op: Emitter, call: Call, x: Tensor) -> list[Tensor]:
    """The index counts within the window, row by row, and is the first of equal maxima."""
    height, width = _window(call, x)
    corners = [[row, column] for row in range(height) for column in range(width)]
    parts = [op.Slice(x, corner, [formulas.END] * 2, [1, 2], [height, width]) for corner in corners]
    best, index = parts[0], op.constant(0, x.dtype)
    for number, part in enumerate(parts[1:], 1):
        best, index = op.Max(best, part), op.Where(op.Greater(part, best), number, index)
    return [best, op.cast(index, x.dtype)]


def _max_unpool(op: Emitter, call: Call, x: Tensor, index: Tensor) -> Tensor:
    height, width = _window(call)
    parts = [op.Where(op.Equal(index, number), x, 0) for number in range(height * width)]
    if height != width:
        raise Unsupported("its window is not square")
    return channels_last(op, op.DepthToSpace(channels_first(op, op.Concat(*parts, axis=3)), blocksize=height))


def _dense(op: Emitter, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    y = op.MatMul(x, _permuted(op, weights, [1, 0]))
    return y + bias if bias else y


def _fully_connected(op: Emitter, call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if call.option("weightsFormat"):
        raise Unsupported("its weights are shuffled")
    return _dense(op, x if call.option("keepNumDims") else op.Reshape(x, [-1, weights.dims[1]]), weights, bias)


def _batch_matmul(op: Emitter, call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = (
        _permuted(op, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if call.option(flag) else x
        for x, flag in ((a, "adjX"), (b, "adjY"))
    )
    return op.MatMul(a, b)


def _lrn(op: Emitter, call: Call, x: Tensor) -> Tensor:
    return formulas.lrn(op, x, *map(call.option, ("radius", "alpha", "beta", "bias")))


def _resize(op: Emitter, call: Call, x: Tensor, size: Tensor) -> Tensor:
    mode = "linear" if call.name == "RESIZE_BILINEAR" else "nearest"
    options = {"align_corners": call.option("alignCorners"), "half_pixel": call.option("halfPixelCenters")}
    return op.cast(formulas.resize(op, op.cast(x, "float32"), size, mode, **options), x.dtype)


def _lstm(op: Emitter, call: Call, x: Tensor, *given: Any) -> list[Tensor]:
    """Gives the sequence, then the state and the cell that it leaves.

    It is a Scan, since ONNX's LSTM has no projection or layer norm, and clips the gates where this clips the cell.
    """
    operands: list[Any] = [*given, *[None] * 23]
    from_input, from_state, biases, norms = operands[0:4], operands[4:8], operands[11:15], operands[19:23]
    peepholes = [operands[8], operands[9], None, operands[10]]  # the gates' order is input, forget, cell, output
    projection, projection_bias = operands[15:17]
    time, squash = 0 if call.option("timeMajor") else 1, call.option("fusedActivationFunction")
    if call.option("diagonalRecurrentTensors"):
        raise Unsupported("its recurrent weights are diagonal")

    def clipped(value: Tensor, limit: float) -> Tensor:
        return op.Clip(value, -limit, limit) if limit > 0 else value

    gates = [gate for gate in range(4) if from_input[gate]]
    recurrent = {gate: _permuted(op, from_state[gate], [1, 0]) for gate in gates}

    def step(arguments: list[Tensor]) -> list[Tensor]:
        state, cell, *driven = arguments

        def total(gate: int, seen: Tensor) -> Tensor:
            y = driven[gates.index(gate)] + op.MatMul(state, recurrent[gate])
            y = y + seen * peepholes[gate] if peepholes[gate] else y
            return op.LayerNormalization(y, norms[gate], biases[gate], epsilon=1e-8) if norms[gate] else y

        forget = op.Sigmoid(total(1, cell))
        admit = op.Sigmoid(total(0, cell)) if 0 in gates else 1 - forget
        cell = clipped(forget * cell + admit * activation(op, total(2, cell), squash), call.option("cellClip"))
        state = op.Sigmoid(total(3, cell)) * activation(op, cell, squash)
        if projection:
            state = clipped(_dense(op, state, projection, projection_bias), call.option("projClip"))
        return [state, cell, state]

    driven = [_dense(op, x, from_input[gate], None if norms[gate] else biases[gate]) for gate in gates]
    axes = {"scan_input_axes": [time] * len(driven), "scan_output_axes": [time]}
    arguments = [*operands[17:19], *driven]
    state, cell, sequence = op.node(
        "Scan", arguments, 3, body=op.subgraph(arguments, step), num_scan_inputs=len(driven), **axes
    )
    return [sequence, state, cell]


FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv([0, 3, 1, 2]),
    "CONV_3D": _conv([4, 3, 0, 1, 2]),
    "CONV_3D_TRANSPOSE": _conv_transpose([4, 3, 0, 1, 2]),
    "DEPTHWISE_CONV_2D": _conv([3, 0, 1, 2]),
    "FULLY_CONNECTED": _fully_connected,
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    "TRANSPOSE_CONV": _conv_transpose([3, 0, 1, 2]),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "Convolution2DTransposeBias": _conv_transpose_bias,
    "MaxPoolingWithArgmax2D": _max_pool_with_argmax,
    "MaxUnpooling2D": _max_unpool,
}
