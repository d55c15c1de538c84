import pytest

from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.padding.stacking import stack_branches
from tests.support.detection import by_runtime, integers, parse
from tests.support.models import assert_same, normal


def loop(branch, order):
    """A Concat of one branch for each column of `x`. `#` in the branch's text is its number."""
    body = integers(zero=[0], one=[1], three=[3], flat=[-1], rows=[4, 0, 2])
    for index in order:
        body += f"\n{integers(**{f'at{index}': [index], f'to{index}': [index + 1], f'n{index}': index})}\n"
        body += f"c# = Slice(x, at#, to#, one) f# = Reshape(c#, flat) {branch}".replace("#", str(index))
    joined = ", ".join(f"y{index}" for index in order)
    return parse("float[5, 12] x, float[5] other", "y", f"{body} y = Concat <axis = 0> ({joined})")


def stacked(model):
    graph = stack_branches(load(model), ())
    feeds = {"x": normal(5, 12), "other": normal(5, seed=1)}
    assert_same(Runner(graph)(feeds), by_runtime(model, feeds))
    return graph


@pytest.mark.parametrize(
    "branch",
    [
        "y# = Mul(c#, other)",
        "k# = Cast <to = 1> (n#) g# = Greater(f#, other) y# = Where(g#, f#, k#)",
        "y# = Slice(f#, one, three, zero)",
        "y# = Gather(f#, rows)",
        "y# = Gather <axis = 1> (x, n#)",
    ],
)
def test_like_branches_become_one(branch):
    assert len(stacked(loop(branch, range(12))).nodes) < 12


@pytest.mark.parametrize(
    ("branch", "order"),
    [("y# = Neg(f#)", [0, 2, 1, 3]), ("y# = Softmax(f#)", range(4)), ("y# = Slice(f#, zero, to#, zero)", range(4))],
)
def test_branches_that_differ_keep_their_results(branch, order):
    assert stacked(loop(branch, order)).outputs["y"].made_by("Concat")
