"""The stage that runs an LSTM over a whole sequence."""

from __future__ import annotations

import numpy as np

from edgedeploy_myriad.simulator.memory import Tensor
from edgedeploy_myriad.simulator.registry import stage


@stage("LSTMCell", "5i")
def lstm(forward: int, steps: int, batch: int, _: int, count: int, *tensors: Tensor) -> None:
    """The weights of the input lie before those of the state, each with the gates forget, input, cell and output."""
    x, h, c, weights, bias = (each.read() for each in tensors[:5])
    y, *last = tensors[5 : 5 + count]
    x, h, c = x.reshape(batch, steps, -1), h.reshape(batch, -1), c.reshape(batch, -1)
    of_input, of_state = (part.reshape(bias.size, -1).T for part in np.split(weights, [bias.size * x.shape[2]]))
    driven, outputs = x @ of_input + bias, np.zeros((batch, steps, h.shape[1]), np.float32)
    for step in range(steps) if forward else reversed(range(steps)):
        forget, write, cell, read = np.split(driven[:, step] + h @ of_state, 4, 1)
        c = y.as_stored(c / (1 + np.exp(-forget)) + np.tanh(cell) / (1 + np.exp(-write)))
        h = outputs[:, step] = y.as_stored(np.tanh(c) / (1 + np.exp(-read)))
    y.write(outputs)
    for tensor, state in zip(reversed(last), (c, h), strict=False):
        if tensor:
            tensor.write(state)
