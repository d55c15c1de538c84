"""The operators and opsets that each TensorRT's ONNX parser knows."""

from __future__ import annotations

from functools import cache

from edgedeploy_trt.options import Version

RTX_PARSER: Version = (11, 1)  # the classic release whose parser TensorRT-RTX 1.7 shares

_ADDED: dict[Version, str] = {
    (7, 1): """
        Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat
        Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace DequantizeLinear Div Dropout Elu Equal Erf Exp
        Expand Flatten Floor GRU Gather Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater HardSigmoid Identity
        If ImageScaler InstanceNormalization LRN LSTM LeakyRelu Less Log LogSoftmax Loop MatMul Max MaxPool Mean Min Mul
        Neg Not Or PRelu Pad ParametricSoftplus Pow QuantizeLinear RNN RandomUniform RandomUniformLike Range Reciprocal
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare Relu Reshape Resize ScaledTanh Scan Selu Shape Sigmoid Sin Sinh Size Slice Softmax Softplus
        Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample
        Where""",
    (8, 0): """
        Celu CumSum EyeLike GatherElements GreaterOrEqual LessOrEqual LpNormalization LpPool NonMaxSuppression
        ReverseSequence""",
    (8, 2): "Einsum GatherND IsNaN Round Scatter ScatterElements ScatterND Sign",
    (8, 5): """
        GridSample HardSwish MeanVarianceNormalization Mod NonZero OneHot RandomNormal RandomNormalLike RoiAlign Shrink
        Trilu Xor""",
    (8, 6): "GroupNormalization IsInf LayerNormalization",
    (10, 3): "CastLike DeformConv Gelu Hardmax Mish",
    (10, 13): "BlackmanWindow HammingWindow HannWindow STFT",
    (10, 15): "Attention RMSNormalization RotaryEmbedding TensorScatter",
    (11, 0): "Swish",
}
_OPSETS: dict[Version, int] = {(7, 1): 11, (8, 0): 13, (8, 5): 17, (10, 3): 20, (10, 13): 21, (10, 15): 24}


@cache
def parsed_ops(version: Version) -> frozenset[str]:
    return frozenset(name for since, names in _ADDED.items() if since <= version for name in names.split())


def highest_opset(version: Version) -> int:
    return max(opset for since, opset in _OPSETS.items() if since <= version)
