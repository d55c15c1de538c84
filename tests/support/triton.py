"""Reads a Triton repository with protobuf, and serves an ensemble from it by Triton's rules."""

import runpy
import sys
from types import SimpleNamespace

import numpy as np
import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tests.support.projects import by_ort

TYPES = {1: "bool", 2: "uint8", 8: "int32", 9: "int64", 11: "float32", 13: "object"}
# The fields of Triton's model_config.proto that a package uses.
SCHEMA = """
name: "config.proto" syntax: "proto3"
enum_type { name: "DataType" value { name: "TYPE_INVALID" number: 0 } value { name: "TYPE_BOOL" number: 1 }
  value { name: "TYPE_UINT8" number: 2 } value { name: "TYPE_INT32" number: 8 } value { name: "TYPE_INT64" number: 9 }
  value { name: "TYPE_FP32" number: 11 } value { name: "TYPE_STRING" number: 13 } }
enum_type { name: "Kind" value { name: "KIND_AUTO" number: 0 } value { name: "KIND_CPU" number: 2 } }
message_type { name: "Group" field { name: "kind" number: 1 type_name: "Kind" } }
message_type { name: "Pair"
  field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Step"
  field { name: "model_name" number: 1 type: TYPE_STRING } field { name: "model_version" number: 2 type: TYPE_INT64 }
  field { name: "input_map" number: 3 type_name: "Pair" label: LABEL_REPEATED }
  field { name: "output_map" number: 4 type_name: "Pair" label: LABEL_REPEATED } }
message_type { name: "Ensemble" field { name: "step" number: 1 type_name: "Step" label: LABEL_REPEATED } }
message_type { name: "Empty" }
message_type { name: "Reshape" field { name: "shape" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Tensor"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "data_type" number: 2 type_name: "DataType" }
  field { name: "dims" number: 3 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "reshape" number: 4 type_name: "Reshape" } }
message_type { name: "Config"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "platform" number: 2 type: TYPE_STRING }
  field { name: "max_batch_size" number: 3 type: TYPE_INT32 }
  field { name: "input" number: 4 type_name: "Tensor" label: LABEL_REPEATED }
  field { name: "output" number: 5 type_name: "Tensor" label: LABEL_REPEATED }
  field { name: "default_model_filename" number: 6 type: TYPE_STRING }
  field { name: "dynamic_batching" number: 7 type_name: "Empty" }
  field { name: "backend" number: 8 type: TYPE_STRING } field { name: "instance_group" number: 9 type_name: "Group" }
  field { name: "ensemble_scheduling" number: 10 type_name: "Ensemble" } }
"""


def triton_config(folder):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Config"))()
    return text_format.Parse((folder / "config.pbtxt").read_text(), message)


def _checked(config, ports, tensors):
    for port in ports:
        array, dims = tensors[port.name], [-1] * (config.max_batch_size > 0) + list(port.dims)
        assert array.dtype == TYPES[port.data_type], port
        assert [size if dim < 0 else dim for dim, size in zip(dims, array.shape, strict=True)] == list(array.shape), (
            port
        )
    return {port.name: tensors[port.name] for port in ports}


def _in_python(folder, inputs, monkeypatch):
    utils = SimpleNamespace(
        get_input_tensor_by_name=lambda request, name: SimpleNamespace(as_numpy=lambda: request[name]),
        Tensor=lambda name, array: (name, array),
        InferenceResponse=lambda output_tensors: dict(output_tensors),
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder / "1")
        patch.setitem(sys.modules, "triton_python_backend_utils", utils)
        assert "edgedeploy" not in (folder / "1/model.py").read_text()
        model = runpy.run_path(str(folder / "1/model.py"))["TritonPythonModel"]()
    model.initialize({"model_repository": str(folder), "model_version": "1"})
    return model.execute([inputs])[0]


def infer(repository, name, inputs, monkeypatch):
    """ONNX Runtime stands in for the engine."""
    folder, config = repository / name, triton_config(repository / name)
    inputs = _checked(config, config.input, inputs)
    assert config.name == name
    assert (folder / "1").is_dir()
    if config.platform == "ensemble":
        tensors, read = dict(inputs), {port.name for port in config.output}
        for step in config.ensemble_scheduling.step:
            given = infer(
                repository, step.model_name, {each.key: tensors[each.value] for each in step.input_map}, monkeypatch
            )
            assert not tensors.keys() & {each.value for each in step.output_map}
            tensors |= {each.value: given[each.key] for each in step.output_map}
            read |= {each.value for each in step.input_map}
        assert read == tensors.keys()
    elif config.backend == "python":
        tensors = _in_python(folder, inputs, monkeypatch)
    else:
        tensors = by_ort(onnx.load(folder / "1/model.onnx"), inputs)
    return _checked(config, config.output, {key: np.asarray(array) for key, array in tensors.items()})
