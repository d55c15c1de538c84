"""The numeric operators of ai.onnx.ml, which scikit-learn's converter writes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgedeploy.graph import FLOAT, INT64, Builder, Decline, Node, Value
from edgedeploy.passes.rules.registry import rule


def _numbers(node: Node, name: str, default: float = 0) -> np.ndarray:
    return np.array(node.attribute(name) or [default], FLOAT)


def _rows(op: Builder, node: Node) -> Value:
    x = op.cast(node.inputs[0], FLOAT)
    return op.Unsqueeze(x, [0]) if x.rank == 1 else x


@rule("ai.onnx.ml::Scaler")
def scaler(op: Builder, node: Node) -> Value:
    """(x - offset) * scale"""
    return (op.cast(node.inputs[0], FLOAT) - _numbers(node, "offset")) * _numbers(node, "scale", 1)


@rule("ai.onnx.ml::Normalizer")
def normaliser(op: Builder, node: Node) -> Value:
    """Each row over its largest value, or its L1 or L2 norm"""
    x, norm = op.cast(node.inputs[0], FLOAT), node.attribute("norm", "MAX")
    size = op.node({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[norm], [x, [-1]])[0]
    return x / op.Where(op.Equal(size, 0.0), 1.0, size)


@rule("ai.onnx.ml::Binarizer")
def binariser(op: Builder, node: Node) -> Value:
    (x,) = node.inputs
    return op.cast(op.Greater(op.cast(x, FLOAT), node.attribute("threshold", 0.0)), x.dtype)


@rule("ai.onnx.ml::Imputer")
def imputer(op: Builder, node: Node) -> Value:
    (x,) = node.inputs
    names = (
        ("replaced_value_float", "imputed_value_floats")
        if x.is_float
        else ("replaced_value_int64", "imputed_value_int64s")
    )
    missing = node.attribute(names[0], 0)
    return op.Where(
        op.IsNaN(x) if np.isnan(missing) else op.Equal(x, missing), np.array(node.attrs[names[1]], x.dtype), x
    )


@rule("ai.onnx.ml::ArrayFeatureExtractor")
def feature_extractor(op: Builder, node: Node) -> Value:
    """x[..., indices]. A vector gives one row."""
    x, indices = node.inputs
    if x.dtype.kind not in "biuf":
        raise Decline("it picks strings")
    return op.Gather(op.Unsqueeze(x, [0]) if x.rank == 1 else x, op.Reshape(indices, [-1]), axis=-1)


@rule("ai.onnx.ml::FeatureVectorizer")
def feature_vectoriser(op: Builder, node: Node) -> Value:
    parts = [op.Flatten(op.cast(x, FLOAT), axis=int(x.rank > 1)) for x in node.inputs]
    if [part.dims[1] for part in parts] != list(node.attrs["inputdimensions"]):
        raise Decline("it cuts or pads its inputs")
    return op.Concat(*parts, axis=1)


@rule("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder(op: Builder, node: Node) -> Value:
    if not node.attribute("cats_int64s"):
        raise Decline("its categories are strings")
    return op.cast(op.Equal(op.Unsqueeze(op.cast(node.inputs[0], INT64), [-1]), list(node.attrs["cats_int64s"])), FLOAT)


def _linear(op: Builder, node: Node) -> Value:
    x = _rows(op, node)
    return x @ _numbers(node, "coefficients").reshape(-1, x.dim(1)).T + _numbers(node, "intercepts")


def _transformed(op: Builder, node: Node, scores: Value) -> Value:
    kind = node.attribute("post_transform", "NONE")
    if kind not in ("NONE", "SOFTMAX", "LOGISTIC") or (kind != "NONE" and scores.dims[1] == 1):
        raise Decline(f"its transform {kind} is not converted for {scores.dims[1]} scores")
    return scores if kind == "NONE" else op.Softmax(scores, axis=1) if kind == "SOFTMAX" else op.Sigmoid(scores)


@rule("ai.onnx.ml::LinearRegressor")
def linear_regressor(op: Builder, node: Node) -> Value:
    return _transformed(op, node, _linear(op, node))


@rule("ai.onnx.ml::LinearClassifier")
def linear_classifier(op: Builder, node: Node) -> Sequence[Value]:
    """The label of the best score, and the scores"""
    scores, labels = _linear(op, node), node.attribute("classlabels_ints")
    if not labels or len(labels) != scores.dims[1]:
        raise Decline("its labels are strings, or it has one score for two classes")
    return op.Gather(np.array(labels, INT64), op.ArgMax(scores, axis=1, keepdims=0)), _transformed(op, node, scores)


@rule("ai.onnx.ml::SVMRegressor")
def support_vector_regressor(op: Builder, node: Node) -> Value:
    """A weighted sum of the kernel between x and each support vector. With none, the weights are a linear model's."""
    x, kind = _rows(op, node), node.attribute("kernel_type", "LINEAR")
    if node.attribute("one_class", 0):
        raise Decline("it gives a sign")
    if node.attribute("n_supports", 0):
        vectors = _numbers(node, "support_vectors").reshape(-1, x.dim(1))
        gain, shift, degree = node.attribute("kernel_params") or (0, 0, 0)
        if kind == "RBF":
            x = op.Exp(op.ReduceSumSquare(op.Unsqueeze(x, [1]) - vectors, [2], keepdims=0) * -gain)
        else:
            x = x @ vectors.T if kind == "LINEAR" else x @ vectors.T * gain + shift
            x = op.Tanh(x) if kind == "SIGMOID" else op.Pow(x, np.float32(degree)) if kind == "POLY" else x
    return _transformed(op, node, x @ _numbers(node, "coefficients")[:, None] + _numbers(node, "rho")[0])
