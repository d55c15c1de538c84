"""Fourier transforms, as products with constant tables."""

from __future__ import annotations

import numpy as np

from edgedeploy.graph import Builder, Decline, Node, Value, constant
from edgedeploy.graph.core import Array
from edgedeploy.passes.rules._formulas import afford
from edgedeploy.passes.rules.registry import rule


def _table(samples: int, parts: int, size: int, *, inverse: bool, onesided: bool) -> Array:
    """[samples, parts, bins, parts of the result]: the transform of each real or imaginary unit impulse."""
    afford(samples * parts * size * (1 if onesided else 2), "the table of sines")
    impulses = np.eye(samples, dtype=np.complex64)[:, None, :] * np.array([1, 1j], np.complex64)[:parts, None]
    if inverse and onesided:
        return np.fft.irfft(impulses, size)[..., None]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(impulses, size)[..., : size // 2 + 1 if onesided else size]
    return np.stack([spectra.real, spectra.imag], axis=-1)


@rule("DFT")
def dft_as_matmul(op: Builder, node: Node) -> Value:
    x, given_size, given_axis = node.inputs[0], node.optional(1), node.optional(2)
    axis = (given_axis.ints()[0] if given_axis else -2) % x.rank
    inverse, onesided = bool(node.attrs["inverse"]), bool(node.attrs["onesided"])
    samples, parts = x.dim(axis), x.dim(-1)
    size = given_size.ints()[0] if given_size else 2 * (samples - 1) if inverse and onesided else samples
    table = _table(samples, parts, size, inverse=inverse, onesided=onesided)
    x = op.move_axis(x, axis, -2)
    product = op.reshape(x, (*x.dims[:-2], samples * parts)) @ table.reshape(samples * parts, -1)
    return op.move_axis(op.reshape(product, (*x.dims[:-2], *table.shape[2:])), -2, axis)


def _framing(op: Builder, node: Node) -> tuple[Value, int, int, Value]:
    """The signal as [batch, samples, parts], the hop, the frame's length and the window."""
    x, (hop,), window, given = node.inputs[0], node.inputs[1].ints(), node.optional(2), node.optional(3)
    size = given.ints()[0] if given else window.dim(0) if window else x.dim(1)
    if window and window.dim(0) != size:
        raise Decline("its window is not as long as its frames")
    return op.Unsqueeze(x, [2]) if x.rank == 2 else x, hop, size, window or constant(np.ones(size, x.dtype))


@rule("STFT")
def stft_as_convolution(op: Builder, node: Node) -> Value:
    """Each bin's windowed cosine and sine are filters, and the hop is the stride."""
    x, hop, size, window = _framing(op, node)
    table = _table(size, x.dim(2), size, inverse=False, onesided=bool(node.attrs["onesided"]))
    filters = (table * window.array[:, None, None, None]).reshape(size, x.dim(2), -1).T.astype(x.dtype)
    spectra = op.move_axis(op.Conv(op.move_axis(x, 2, 1), filters, strides=[hop]), 1, 2)
    return op.reshape(spectra, (*spectra.dims[:2], *table.shape[2:]))


@rule("STFT", cost=1)
def stft_as_frames(op: Builder, node: Node) -> Value:
    x, hop, size, window = _framing(op, node)
    starts = np.arange(0, x.dim(1) - size + 1, hop)
    afford(starts.size * size, "the frames")
    frames = op.Gather(x, starts[:, None] + np.arange(size), axis=1) * op.Unsqueeze(window, [1])
    return op.DFT(frames, None, 2, onesided=node.attrs["onesided"])
