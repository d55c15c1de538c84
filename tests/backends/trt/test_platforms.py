import json

import onnx
import pytest

from edgedeploy.support.errors import UsageError
from tests.support.cli import cli
from tests.support.nvidia import build_model, dense_model
from tests.support.projects import parse


@pytest.mark.parametrize(
    ("target", "settings", "expected"),
    [
        ("jetson-orin-nano", {}, ("10.3", 87)),
        ("jetson-orin-nano-super", {"jetpack": 7.2}, ("10.16", 87)),
        ("jetson-orin-nx", {"jetpack": "5.1.4", "dla_core": 0}, ("8.5", 87)),
        ("jetson-agx-orin", {"jetpack": "6.0"}, ("8.6", 87)),
        ("jetson-thor", {"jetpack": "7.2.1"}, ("10.16", 110)),
    ],
)
def test_a_board_and_its_jetpack_choose_the_tensorrt(tmp_path, target, settings, expected):
    build = build_model(tmp_path, dense_model(), target, **settings)
    spec = json.loads((build.folder / "engine.json").read_text())
    assert ((spec["tensorrt"], spec["sm"]), "jetpack" in build.manifest.options) == (expected, False)


@pytest.mark.parametrize(
    ("target", "settings", "text"),
    [
        ("jetson-orin", {"jetpack": 7.1}, r"no JetPack 7\.1\s+hint: choose from 5\.1, 6\.0, 6\.1, 6\.2, 7\.2"),
        ("jetson-orin-nano", {"dla_core": 0}, "needs a board with a DLA"),
        ("jetson-agx-orin", {"dla_core": 0, "jetpack": 7.2}, r"10\.16 cannot use the DLA"),
    ],
)
def test_what_a_board_lacks_is_refused(tmp_path, target, settings, text):
    with pytest.raises(UsageError, match=text):
        build_model(tmp_path, dense_model(), target, **settings)


def test_check_lists_the_layers_that_the_dla_leaves_to_the_gpu(tmp_path):
    model = parse(
        """net (float[1, 2, 32, 32] x) => (float[1, 2, 16, 32] y) <float[2, 2, 1, 1] w = {1, 2, 3, 4}> {
            [conv] a = Conv(x, w)
            [small] b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            [wide] c = MaxPool<kernel_shape = [9, 9], pads = [4, 4, 4, 4]>(b)
            [exp] d = Exp(c)
            [soft] e = Softmax<axis = 1>(d)
            [across] y = Concat<axis = 3>(e, b)
        }"""
    )
    onnx.save(model, source := tmp_path / "net.onnx")

    def listed(target, *flags):
        return [
            each["node"] for each in json.loads(cli("check", source, "-t", target, "--json", *flags).out)["fallbacks"]
        ]

    assert listed("jetson-agx-orin") == []
    assert listed("jetson-agx-orin", "--set", "dla_core=0") == ["wide", "exp", "across"]
    assert listed("jetson-xavier", "--set", "dla_core=0") == ["wide", "exp", "soft", "across"]
    printed = cli("check", source, "-t", "jetson-orin-nx", "--set", "dla_core=1").out
    assert (
        "fallback  MaxPool at 'wide'\n    why: it runs on the GPU, since the DLA takes `kernel_shape` only up to 8"
        in printed
    )
