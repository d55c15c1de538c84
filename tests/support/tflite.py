"""TFLite files with custom operators, which no converter writes."""

import flatbuffers
import numpy as np

from edgedeploy.sources.tflite.file import schema


def custom_op_model(path, ops, inputs, constants, shapes):
    """Each op reads the results of the one before it. Tensors are named t0, t1, ...; `shapes` are the results'."""
    s = schema()
    model, graph = s.ModelT(version=3, buffers=[s.BufferT()], operatorCodes=[]), s.SubGraphT(tensors=[], operators=[])
    given = [*inputs, *constants]
    for index, shape in enumerate([*(array.shape for array in given), *shapes]):
        graph.tensors.append(s.TensorT(shape=list(shape), name=f"t{index}"))
        if len(inputs) <= index < len(given):
            graph.tensors[-1].buffer = len(model.buffers)
            model.buffers.append(s.BufferT(data=given[index].reshape(-1).view("uint8")))
    reads = list(range(len(given)))
    for number, (name, options) in enumerate(ops):
        writes = [reads[-1] + 1 + index for index in range(2 if "Argmax" in name else 1)]
        code = s.BuiltinOperator.CUSTOM
        model.operatorCodes.append(s.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, customCode=name))
        graph.operators.append(s.OperatorT(number, reads, writes, customOptions=np.int32(options).view("uint8")))
        reads = writes
    graph.inputs, graph.outputs, model.subgraphs = list(range(len(inputs))), reads, [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path
