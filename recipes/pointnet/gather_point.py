"""The custom op GatherPoint: out[b, m] = inp[b, idx[b, m]]."""

import numpy as np

from edgedeploy.custom import Launcher, define


def shapes(inp, idx):
    return [(idx[0], idx[1], 3)]


def reference(inp, idx):
    return np.take_along_axis(inp, idx[:, :, None], axis=1)


def decompose(op, inp, idx):
    return op.GatherND(inp, op.Unsqueeze(op.cast(idx, "int64"), [2]), batch_dims=1)


GatherPoint = define(
    "GatherPoint",
    inputs={"inp": "float32", "idx": "int32"},
    outputs={"out": "float32"},
    shapes=shapes,
    reference=reference,
    decompose=decompose,
    launcher=Launcher(
        sources=["gather_point.cu"],
        declaration="void gatherPointLauncher(int b, int n, int m, const float*, const int*, float*, cudaStream_t)",
        call="gatherPointLauncher(inp_shape[0], inp_shape[1], idx_shape[1], inp, idx, out, stream)",
    ),
)
