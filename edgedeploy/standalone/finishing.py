"""From the tensors that an artifact and its host tail give, to the outputs of the source."""

from typing import Any, Sequence

import numpy as np

from .boxes import Tensors


def finish(tensors: Tensors, ports: Sequence[Any], *, copy: bool = True) -> Tensors:
    """Gives each port its own name, type and shape, and cuts a padded axis to its true length."""
    outputs = {}
    for port in ports:
        array = np.asarray(tensors[port.graph_name])
        if array.ndim > len(port.shape) and 1 in (array.shape[0], array.shape[-1]):  # an axis that the device needs
            array = array.squeeze(0 if array.shape[0] == 1 else -1)
        for axis, name in dict(port.lengths).items():
            length = np.nan_to_num(np.ravel(tensors[name])[0], posinf=0, neginf=0)
            array = array[(slice(None),) * axis + (slice(max(int(length), 0)),)]
        if all(isinstance(size, int) for size in port.shape):
            array = array.reshape([size for size in port.shape if isinstance(size, int)])
        with np.errstate(all="ignore"):
            outputs[port.name] = array.astype(port.dtype, copy=copy)
    return outputs
