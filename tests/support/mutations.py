"""Faults to put into a graph, and what a user would read from a model's outputs. None of it uses the judge."""

from dataclasses import dataclass, replace

import numpy as np

from edgedeploy.graph import Builder, constant, rewrite

ACTIVATIONS = ("Relu", "Sigmoid", "Softmax", "Clip", "PRelu", "LeakyRelu", "HardSwish")
SCORE, POSITION, PIXELS = 0.05, 0.03, 0.02  # what a reader notices: of a probability, of the picture, of a mask


def _at_output(graph, name, change):
    with Builder().at("fault") as op:
        return replace(graph, outputs={**graph.outputs, name: change(op, graph.outputs[name])})


def _along(value, axis, vector):
    return np.reshape(vector, [-1 if each == axis % value.rank else 1 for each in range(value.rank)]).astype("float32")


def zeroed_column(graph, reader, random):
    def change(op, y):
        size = y.shape[reader.axis]
        return y * _along(y, reader.axis, np.arange(size) != random.integers(min(size, reader.columns)))

    return _at_output(graph, reader.output, change)


def swapped_columns(graph, reader, random):
    def change(op, y):
        order = np.arange(y.shape[reader.axis])
        pair = random.choice(min(len(order), reader.columns), 2, replace=False)
        order[pair] = order[pair[::-1]]
        return op.Gather(y, order, axis=reader.axis)

    return _at_output(graph, reader.output, change)


def shifted_boxes(graph, reader, random):
    def change(op, y):
        step = random.choice([-1, 1]) * random.uniform(POSITION, 3 * POSITION) * reader.size
        return y + _along(y, reader.axis, np.isin(np.arange(y.shape[reader.axis]), reader.x_columns) * step)

    return _at_output(graph, reader.output, change)


def reversed_ranking(graph, reader, random):
    def change(op, y):
        order, count = np.arange(y.shape[1]), random.choice([2, 3, 5, y.shape[1]])
        order[:count] = order[:count][::-1]
        return op.Gather(y, order, axis=1)

    return _at_output(graph, reader.output, change)


def _at_node(graph, nodes, random, change):
    chosen = nodes[random.integers(len(nodes))]
    return rewrite(graph, lambda op, node: change(op, node) if node.output is chosen.output else None)


def dropped_activation(graph, reader, random):
    nodes = [node for node in graph.nodes if node.op in ACTIVATIONS]
    return _at_node(graph, nodes, random, lambda op, node: node.inputs[0])


def dropped_bias(graph, reader, random):
    def change(op, node):
        return op.copy(node, [*node.inputs[:2], constant(np.zeros_like(node.inputs[2].const))])

    return _at_node(graph, [node for node in graph.nodes if node.op == "Conv" and node.optional(2)], random, change)


ANYWHERE = (dropped_activation, dropped_bias)
IN_COLUMNS = (*ANYWHERE, zeroed_column, swapped_columns)


@dataclass(frozen=True)
class Classes:
    """The best class and its probability."""

    output: str
    axis, columns, faults = -1, 99, IN_COLUMNS

    def differ(self, want, have):
        a, b = want[self.output][0], have[self.output][0]
        return a.argmax() != b.argmax() or abs(a.max() - b.max()) > SCORE


@dataclass(frozen=True)
class Ranking:
    """The classes in their order."""

    output: str
    faults = (*ANYWHERE, reversed_ranking)

    def differ(self, want, have):
        return (want[self.output][0, :3] != have[self.output][0, :3]).any()


@dataclass(frozen=True)
class Mask:
    output: str
    axis, columns, faults = 2, 256, (*ANYWHERE, swapped_columns)

    def differ(self, want, have):
        return ((want[self.output] > 0.5) != (have[self.output] > 0.5)).mean() > PIXELS


@dataclass(frozen=True)
class Landmarks:
    output: str
    size: int
    columns: int
    axis, faults = -1, (*IN_COLUMNS, shifted_boxes)

    @property
    def x_columns(self):
        return range(0, self.columns, 3)

    def differ(self, want, have):
        return abs(want[self.output] - have[self.output]).max() > POSITION * self.size


@dataclass(frozen=True)
class Detections:
    """YOLO's table of a box, class scores and more, with a column for each cell. `kept` ones have come through NMS."""

    classes: int = 3
    kept: bool = False
    keypoints: bool = False
    output, size, columns = "output0", 160, 16

    @property
    def axis(self):
        return 2 if self.kept else 1

    @property
    def x_columns(self):
        return [0, 2] if self.kept else [0]

    @property
    def faults(self):
        return (*IN_COLUMNS, shifted_boxes, *[reversed_ranking] * self.kept)

    def read(self, outputs):
        """(score, class, positions, mask) for each object, in the order in which a program meets them."""
        table = outputs[self.output][0]
        if self.kept:
            return [(row[4], row[5], row[:4], None) for row in table if row[4] > 0.25]
        found = []
        for row in sorted(table.T, key=lambda row: -row[4 : 4 + self.classes].max())[:100]:
            scores, rest = row[4 : 4 + self.classes], row[4 + self.classes :]
            if scores.max() > 0.25 and all(abs(row[:2] - other[2][:2]).max() > row[2:4].min() / 3 for other in found):
                mask = np.tensordot(rest, outputs["output1"][0], 1) > 0 if "output1" in outputs else None
                places = np.r_[row[:4], rest[0::3], rest[1::3]] if self.keypoints else row[:4]
                found.append((scores.max(), scores.argmax(), places, mask))
        return found

    def _same(self, a, b):
        masks = a[3] is None or (a[3] != b[3]).mean() <= PIXELS
        return abs(a[0] - b[0]) <= SCORE and a[1] == b[1] and abs(a[2] - b[2]).max() <= POSITION * self.size and masks

    def differ(self, want, have):
        a, b = self.read(want), self.read(have)
        if a and b and abs(a[0][0] - b[0][0]) > SCORE:
            return True
        sides = ((a, b), (b, a))
        return any(
            one[0] > 0.5 and not any(self._same(one, each) for each in others) for own, others in sides for one in own
        )
