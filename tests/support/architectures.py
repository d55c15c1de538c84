"""The shared architectures, which come without their weights."""

import lzma

import numpy as np
import onnx


def with_weights(shared, name, folder):
    model = onnx.load_from_string(lzma.decompress((shared / f"latency/jetson/{name}.onnx.xz").read_bytes()))
    rng, filters = np.random.default_rng(0), {n.input[1] for n in model.graph.node if n.op_type in ("Conv", "Gemm")}
    for port in model.graph.input[1:]:
        shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        deviation = np.float32(np.prod(shape[1:]) ** -0.5 if port.name in filters else 0.1)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(rng.standard_normal(shape, "float32") * deviation, port.name)
        )
    del model.graph.input[1:]
    onnx.save(model, path := folder / f"{name}.onnx")
    return path
