"""What kind of work each ONNX operator does. A pass that needs a set of operators joins these, and lists none anew."""

from __future__ import annotations


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Operators that only move data.

RESHAPING = _ops("Flatten Identity Reshape Squeeze Unsqueeze")  # the same elements, in the same order
REORDERING = _ops("DepthToSpace ReverseSequence SpaceToDepth Transpose")  # the same elements, in another order
REPEATING = _ops("Expand Tile")  # every element, at least once
SLICING = _ops("Slice Split")  # some elements, chosen by position
GATHERING = _ops("Compress Gather GatherElements GatherND")  # some elements, chosen by a second operand
# Each element of the result is an element of the first operand.
COPYING = RESHAPING | REORDERING | REPEATING | SLICING | GATHERING
# Likewise, or it is zero.
COPYING_OR_ZEROING = COPYING | _ops("CenterCropPad Trilu")
# Each element of the result is an element of some operand, or zero.
MOVING = COPYING_OR_ZEROING | _ops("Concat Pad Where")
SCATTERING = _ops("ScatterElements ScatterND")  # they move data too, unless they have a reduction
# They choose elements of the first operand by their size.
EXTREMES = _ops("GlobalMaxPool MaxPool ReduceMax ReduceMin")

# Operators that treat each position alone.

COMPARISONS = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
# A function of one tensor. The bounds of a Clip are single numbers.
UNARY = _ops(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
# A function of several tensors, which are broadcast to one shape.
BROADCASTING = COMPARISONS | _ops(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"
)
ELEMENTWISE = UNARY | BROADCASTING

# The rest.

REDUCTIONS = frozenset(f"Reduce{kind}" for kind in _ops("L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"))
CONVOLUTIONS = _ops("Conv ConvTranspose")
# Sums of products, where nearly all of a network's time goes.
HEAVY = CONVOLUTIONS | _ops("Attention DeformConv Einsum Gemm GRU LSTM MatMul RNN")
# Scale-invariant, and they square their input on the way.
NORMALISING = _ops(
    """GroupNormalization InstanceNormalization LayerNormalization LpNormalization MeanVarianceNormalization
    RMSNormalization"""
)
# They round nothing: FP16 operands give an FP16 result.
UNROUNDED = MOVING | EXTREMES | _ops("Abs Clip Max Min Neg Relu Sign TopK")
# The smallest change of an operand can change their result by a whole step. So can a Cast to an integer.
STEPPED = _ops("Ceil Floor Mod Round")
CHOOSING = COMPARISONS | _ops("ArgMax ArgMin Hardmax NonMaxSuppression NonZero TopK")
RANDOM = _ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
