"""Writes a small recommender whose batch of 1 is baked into its Reshape constants, and a sample for it."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ITEMS, WIDTH, HISTORY = 500, 16, 20

# The user's history attends to the candidate item. `rows` is the batch times the history's length.
MODEL = f"""
<ir_version: 8, opset_import: ["": 13]>
recommender (int32[1, {HISTORY}] history, int32[1, 1] candidate) => (float[1, 1] score)
<int64[2] rows = {{{HISTORY}, {WIDTH}}}, int64[3] by_user = {{1, 1, {HISTORY}}}, int64[2] flat = {{1, {2 * WIDTH}}}> {{
    seen = Gather(embeddings, history)
    offered = Gather(embeddings, candidate)
    products = Mul(seen, offered)
    table = Reshape(products, rows)
    logits = MatMul(table, attention)
    grouped = Reshape(logits, by_user)
    weights = Softmax(grouped)
    interest = MatMul(weights, seen)
    joined = Concat<axis = 2>(interest, offered)
    features = Reshape(joined, flat)
    raw = MatMul(features, head)
    score = Sigmoid(raw)
}}
"""


def main(folder):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    for name, shape in {"embeddings": (ITEMS, WIDTH), "attention": (WIDTH, 1), "head": (2 * WIDTH, 1)}.items():
        weights = random.normal(0, 0.5, shape).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    history, candidate = (random.integers(ITEMS, size=(32, length), dtype="int32") for length in (HISTORY, 1))
    np.savez(folder / "samples.npz", history=history, candidate=candidate)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
