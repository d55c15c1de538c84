import datetime
import json
import logging
import tarfile

import numpy as np
import pytest
from onnx import helper

from edgedeploy.packaging import api
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.writing import new_file
from edgedeploy_myriad import recompile
from edgedeploy_oak.heads import parsed
from tests.support.blobs import ODD_NAME, altered, built, grids
from tests.support.models import normal

dai = pytest.importorskip("depthai", minversion="3")

ANCHORS = [[[4, 6], [8, 8], [10, 12]], [[16, 8], [20, 20], [30, 24]]]


@pytest.fixture(scope="module")
def yolo(tmp_path_factory):
    head = {"parser": "yolo", "subtype": "yolov8", "classes": ["cat", "dog"]}
    return grids(tmp_path_factory.mktemp("yolo"), 7, {"b_yolo": 16, "a_yolo": 4}, "Sigmoid", head=head)


def packaged(build, folder):
    api.package(build, "nn-archive", folder / "net.tar.xz")
    return dai.NNArchive(folder / "net.tar.xz")


def decode(archive, tensors):
    """depthai's own parser, set up by the archive alone, in a pipeline that has no device."""
    with dai.Pipeline(createImplicitDevice=False) as pipeline:
        parser = pipeline.create(dai.node.DetectionParser)
        parser.setRunOnHost(True)
        parser.setNNArchive(archive)
        inputs, outputs = parser.input.createInputQueue(), parser.out.createOutputQueue()
        pipeline.start()
        message = dai.NNData()
        message.setTransformation(dai.ImgTransformation(*archive.getInputSize()))
        for name, array in tensors.items():
            message.addTensor(name, array)
        inputs.send(message)
        found = outputs.get(datetime.timedelta(seconds=30)).detections
        return [(each.label, each.confidence, each.xmin, each.ymin, each.xmax, each.ymax) for each in found]


def test_depthai_loads_the_archive_with_our_blob_and_its_frame(vision, tmp_path):
    archive = packaged(vision, tmp_path)
    assert bytes(archive.getBlob().data) == (vision.folder / "model.blob").read_bytes()
    assert (archive.getInputSize(), archive.getSupportedPlatforms()) == ((64, 32), [dai.Platform.RVC2])
    assert archive.getInputResizeMode() == dai.ImgResizeMode.LETTERBOX
    model = archive.getConfigV1().model
    preprocessing = model.inputs[0].preprocessing
    assert (preprocessing.daiType, preprocessing.mean, preprocessing.scale) == ("BGR888p", None, None)
    assert (model.inputs[0].dtype.name, model.outputs[0].dtype.name) == ("UINT8", "FLOAT16")
    assert (model.outputs[0].name, model.heads) == (ODD_NAME, None)


def test_an_archive_can_hold_a_model_that_takes_plain_tensors(arithmetic, tmp_path):
    inputs = packaged(arithmetic, tmp_path).getConfigV1().model.inputs
    assert [(each.name, each.dtype.name, each.inputType.name) for each in inputs] == [
        ("x", "FLOAT16", "RAW"),
        ("n", "INT32", "RAW"),
    ]


def test_depthai_decodes_an_anchor_free_head(yolo, tmp_path):
    fine, coarse = np.zeros((7, 8, 16), "float32"), np.zeros((7, 2, 4), "float32")
    fine[:, 2, 3] = [1.5, 0.5, 0.5, 1.5, 0.75, 0.75, 0]  # the cell's centre is at (14, 10)
    coarse[:, 1, 2] = [0.5, 0.5, 1, 0.25, 0.875, 0, 0.875]  # and this one's at (40, 24)
    archive = packaged(yolo, tmp_path)
    assert archive.getHeadConfig().metadata.classes == ["cat", "dog"]
    expected = [(1, 0.875, 32 / 64, 16 / 32, 56 / 64, 28 / 32), (0, 0.75, 8 / 64, 8 / 32, 16 / 64, 16 / 32)]
    np.testing.assert_allclose(decode(archive, {"a_yolo": fine, "b_yolo": coarse}), expected, atol=1e-3)


def test_depthai_decodes_an_anchored_head(tmp_path):
    head = {"parser": "yolo", "subtype": "yolov5", "anchors": ANCHORS}
    build = grids(tmp_path, 18, {"a_yolo": 8, "b_yolo": 16}, "Sigmoid", head=head)
    fine, coarse = np.zeros((18, 4, 8), "float32"), np.zeros((18, 2, 4), "float32")
    coarse[:6, 1, 2] = [0.5, 0.5, 0.5, 0.5, 0.75, 1]  # the first anchor, as it is, on the cell's centre
    found = decode(packaged(build, tmp_path), {"a_yolo": fine, "b_yolo": coarse})
    np.testing.assert_allclose(found, [(0, 0.75, 32 / 64, 20 / 32, 48 / 64, 28 / 32)], atol=1e-3)


def test_grids_of_logits_are_refused_since_depthai_applies_no_sigmoid(tmp_path):
    head = {"parser": "yolo", "subtype": "yolov8"}
    with pytest.raises(UsageError, match=r"the recipe's head does not fit.*as logits do"):
        grids(tmp_path, 7, {"a_yolo": 8}, head=head)
    build = altered(grids(tmp_path, 7, {"a_yolo": 8}), settings={"head": head})  # as a folder of format 1 has it
    with pytest.raises(UsageError, match="applies no sigmoid"):
        packaged(build, tmp_path)
    assert not (tmp_path / "net.tar.xz").exists()


def test_depthai_decodes_an_ssd_head_at_the_recipes_threshold(tmp_path):
    nodes = [helper.make_node("Conv", ["x", "w"], ["rows"])]
    settings = {"inputs.x.image": {"scale": 255}, "head": {"parser": "ssd", "confidence": 0.3}}
    build = built(tmp_path, nodes, {"x": normal(1, 3, 4, 7)}, ["rows"], {"w": normal(1, 3, 1, 1)}, **settings)
    rows = np.float32([[0, 2, 0.4, 0.1, 0.2, 0.3, 0.5], [0, 1, 0.2, 0, 0, 1, 1], [-1] * 7, [0, 1, 0.9, 0, 0, 1, 1]])
    found = decode(packaged(build, tmp_path), {"rows": rows[None, None]})
    np.testing.assert_allclose(found, [(2, 0.4, 0.1, 0.2, 0.3, 0.5)], atol=1e-3)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        ({"parser": "ssd"}, r"single output of \[1, 1, N, 7\]"),
        ({"parser": "yolo", "subtype": "yolov8", "classes": ["cat"]}, "with 1 anchors and 1 classes"),
        ({"parser": "yolo", "subtype": "yolov8", "outputs": ["c"]}, "'c' is not among"),
        ({"parser": "yolo", "subtype": "yolov5", "anchors": ANCHORS[:1]}, "anchors for 1 grids, and there are 2"),
    ],
)
def test_a_head_that_does_not_fit_the_outputs_is_refused(yolo, tmp_path, head, words):
    with pytest.raises(UsageError, match=words):
        packaged(altered(yolo, settings={"head": head}), tmp_path)


def test_grids_that_depthai_would_not_find_get_the_rename_that_fixes_it(yolo, vision, tmp_path):
    with pytest.raises(UsageError, match=r"add rename: .*output1_yolo"):
        packaged(altered(vision, settings=yolo.manifest.settings), tmp_path)


def test_depthai_gets_the_right_blob_for_each_shave_count_of_a_superblob(vision, tmp_path):
    api.package(vision, "superblob", tmp_path / "net.tar.xz")
    api.package(vision, "superblob", tmp_path / "net.superblob")
    with tarfile.open(tmp_path / "net.tar.xz") as files:
        assert json.load(files.extractfile("config.json"))["model"]["metadata"]["path"] == "model.superblob"
    packed, bare = (
        dai.NNArchive(tmp_path / "net.tar.xz").getSuperBlob(),
        dai.OpenVINO.SuperBlob(str(tmp_path / "net.superblob")),
    )
    for shaves in range(1, 17):
        blob = packed.getBlobWithNumShaves(shaves)
        assert (blob.numShaves, bare.getBlobWithNumShaves(shaves).numShaves) == (shaves, shaves)
        assert bytes(blob.data) == recompile(vision, shaves)
    assert bytes(bare.getBlobWithNumShaves(6).data) == (vision.folder / "model.blob").read_bytes()


def test_a_shave_count_that_does_not_compile_fails_the_superblob_and_keeps_the_old_file(vision, tmp_path, monkeypatch):
    def failing(build, shaves):
        if shaves == 2:
            raise ModelError("compile", "out of memory")
        return b"blob"

    monkeypatch.setattr(parsed, "recompile", failing)
    with new_file(tmp_path / "a.superblob") as draft:
        draft.write_text("old")
    with pytest.raises(ModelError, match="2 fails: out of memory"):
        api.package(vision, "superblob", tmp_path / "a.superblob")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_strides_that_an_older_depthai_would_not_take_from_the_archive_get_the_call_that_sets_them(
    yolo, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "edgedeploy")
    head = {"parser": "yolo", "subtype": "yolov8"}
    packaged(grids(tmp_path, 7, {"a_yolo": 8, "b_yolo": 16, "c_yolo": 32}, "Sigmoid", 64, head=head), tmp_path)
    assert "setStrides" not in caplog.text
    packaged(yolo, tmp_path)
    assert "setStrides([4, 16])" in caplog.text
