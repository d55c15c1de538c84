"""Runs model.engine with TensorRT."""

import contextlib
import os
from typing import Any, Dict, Iterator, Optional

import numpy as np
from nvidia_stack import ENGINE, Failure
from run_engine import Engine, Tensor

HERE = os.path.dirname(os.path.abspath(__file__))


@contextlib.contextmanager
def connect(description: Any, address: Optional[str]) -> Iterator[Any]:
    """Gives the function that runs the model."""
    if not os.path.exists(os.path.join(HERE, ENGINE)):
        raise RuntimeError("there is no engine yet: run build_engine.py on this machine first")
    if address:
        os.environ["CUDA_VISIBLE_DEVICES"] = address

    def infer(frame: Any) -> Dict[str, Any]:
        tensors = engine.run([Tensor(frame.dtype.str, frame.shape, frame.tobytes())])
        arrays = [np.frombuffer(each.data, each.descriptor).reshape(each.shape) for each in tensors]
        given = dict(zip(engine.outputs, arrays))
        return {port.graph_name: given[port.graph_name].astype(port.dtype) for port in description.device_outputs}

    try:
        engine = Engine(HERE)
        yield infer
    except Failure as error:
        raise RuntimeError(str(error)) from None
