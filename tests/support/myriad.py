"""Small graphs, compiled by the real Myriad toolchain."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgedeploy
from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import BOOL, INT32, INT64, Builder, Graph, placeholder
from edgedeploy.graph.export import export
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.targets.backend import Compiled, CompileJob
from edgedeploy_myriad import backend
from edgedeploy_myriad.options import MyriadOptions


class Sketch:
    """Makes a graph from `draw(op, sketch)`, and feeds for it. Every number is exact in FP16."""

    def __init__(self, draw, seed=0):
        self._random = np.random.default_rng(seed)
        self.inputs, self.feeds = {}, {}
        self.op = op = Builder()
        with op.at("node"):
            results = draw(op, self)
            results = results if isinstance(results, tuple | list) else [results]
            ports = [op.cast(value, INT32) if value.dtype in (BOOL, INT64) else value for value in results]
            self.graph = Graph(self.inputs, {f"y{i}": op.reshape(v, v.dims or (1,)) for i, v in enumerate(ports)})

    def w(self, *shape):
        """Weights."""
        return self._random.standard_normal(shape).astype("float16").astype("float32")

    def feed(self, array, dims=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.feeds[name] = placeholder(name, array.dtype, dims or array.shape), array
        return self.inputs[name]

    def f(self, *shape):
        return self.feed(self.w(*shape))

    def positive(self, *shape):
        return self.feed(np.abs(self.w(*shape)) + 0.5)

    def i(self, *shape, low=-9, high=9):
        return self.feed(self._random.integers(low, high, shape, "int32"))

    def index(self, size, *shape):
        """Run-time indices that are provably not negative."""
        return self.op.Max(self.i(*shape, low=0, high=size), 0)

    def b(self, *shape):
        return self.op.Greater(self.f(*shape), 0.0)

    def run(self, graph=None):
        return Runner(graph or self.graph)(self.feeds)


def ops_of(graph):
    return [node.op for node in graph.nodes]


@dataclass
class Result:
    compiled: Compiled
    folder: Path

    @property
    def outputs(self):
        return self.compiled.runs[0].outputs[0]


def compile_graph(graph, feeds, folder, deadline=120, **options):
    """Gives the graph to the backend as it is: nothing makes it legal first."""
    exported = export(graph, 15)
    exported.save(folder / "model.onnx")
    (folder / "scratch").mkdir(exist_ok=True)
    inputs, outputs = (
        [Port(name=name, dtype=value.dtype.name, shape=value.shape) for name, value in side.items()]
        for side in (graph.inputs, graph.outputs)
    )
    job = CompileJob(
        folder, folder / "scratch", graph, exported.origins, inputs, outputs, "fp16", (), [feeds], deadline
    )
    return Result(backend.compile(job, MyriadOptions(**options)), folder)


def build_sketch(sketch, folder, target="myriad", **settings):
    """A whole build, with the sketch's feeds as its sample."""
    export(sketch.graph, 17).save(folder / "source.onnx")
    np.savez(folder / "sample.npz", **sketch.feeds)
    settings = {"samples": str(folder / "sample.npz"), **settings}
    return edgedeploy.build(folder / "source.onnx", target, folder / "build", settings=settings, cache=False)


def shuffle(op, x, groups):
    batch, channels, *rest = x.shape
    return op.reshape(op.move_axis(op.reshape(x, (batch, groups, channels // groups, *rest)), 1, 2), x.shape)


def random_network(op, s, random):
    """A few layers of the kinds that mobile networks are made of, with an even number of channels throughout."""

    def conv(x, channels, groups=1, kernel=None, same=False):
        kernel = kernel or random.choice([1, 2, 3])
        pads = [kernel // 2] * 2 + [(kernel - 1) // 2] * 2
        if not same and min(x.shape[2:]) > 3:
            pads = random.choice([pads, [0] * 4, [0, 0, 1, 1]])
        weights = s.w(channels, x.shape[1] // groups, kernel, kernel) / (2 * kernel)
        stride = 1 if same else random.choice([1, 1, 2])
        return op.Conv(x, weights, random.choice([None, s.w(channels)]), group=groups, pads=pads, strides=[stride] * 2)

    def separable(x, channels, same=False):
        return conv(conv(x, x.shape[1], x.shape[1], same=same), channels, kernel=1, same=True)

    layers = [
        lambda x, c: conv(x, random.choice([4, 8])),
        lambda x, c: conv(x, 4, 2),
        lambda x, c: separable(x, 6),
        lambda x, c: x + separable(x, c, same=True),
        lambda x, c: (
            conv(x, c + 2, same=True) + op.Pad(x, [0, (first := random.randint(0, 2)), 0, 0, 0, 2 - first, 0, 0])
        ),
        lambda x, c: op.Relu(x),
        lambda x, c: op.Conv(x, s.w(4, c, 1, 1) / 2, strides=[2, 2]),
        lambda x, c: op.Relu(conv(x, 4, kernel=3, same=True)) * op.Relu(conv(x, 4, kernel=3, same=True)),
        lambda x, c: x * s.w(c, 1, 1),
        lambda x, c: s.w(c, 1, 1) - x,
        lambda x, c: x + s.w(x.shape[3]),
        lambda x, c: op.Pad(x, [0, 0, 1, 0, 0, 0, 1, 2]),
        lambda x, c: shuffle(op, x, 2),
        lambda x, c: op.slice(shuffle(op, op.Concat(x, conv(x, c, same=True), axis=1), 2), 1, c),
        lambda x, c: op.Concat(*(op.Relu(conv(x, 2, kernel=1, same=True)) for _ in range(2)), axis=1),
        lambda x, c: op.ConvTranspose(x, s.w(c, 4, 2, 2) / 2),
    ]
    values = [conv(s.f(random.choice([1, 1, 2]), 3, 9, 8), 4)]
    for _ in range(7):
        values.append(random.choice(layers)(values[-1], values[-1].shape[1]))
    return values[-1], random.choice(values[:-1]) + 1.0
