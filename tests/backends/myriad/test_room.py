import onnx
import pytest

import edgedeploy
from edgedeploy.support.errors import ModelError
from tests.support.myriad import Sketch, build_sketch


def too_big(shared, folder, target, size):
    path = shared / "cases/hints/too_big_at_1080p.onnx"
    name = onnx.load(path).graph.input[0].name
    return edgedeploy.build(path, target, folder / "build", settings={f"inputs.{name}.shape": [1, 3, *size]})


def test_a_blob_past_the_devices_memory_is_refused_with_its_largest_tensors_and_a_smaller_one_builds(shared, tmp_path):
    with pytest.raises(ModelError, match=r"531 MB of it scratch.*has 357 MB. The largest tensors: the result of node"):
        too_big(shared, tmp_path, "oak-d", [1080, 1920])
    assert not [text for text in too_big(shared, tmp_path, "oak-d", [180, 320]).manifest.warnings if "MB" in text]


@pytest.mark.parametrize(
    ("target", "settings", "words"),
    [
        ("oak-d", {"memory_mb": 60}, "its camera needs about 80"),
        ("oak-d", {"shaves": 14}, "the colour camera leaves only 13"),
        ("ncs2", {"shaves": 14, "memory_mb": 60}, None),
    ],
)
def test_a_blob_that_crowds_the_camera_gets_a_warning(tmp_path, target, settings, words):
    warnings = build_sketch(Sketch(lambda op, s: op.Tanh(s.f(1, 8))), tmp_path, target, **settings).manifest.warnings
    assert [words in text for text in warnings] == ([True] if words else [])
