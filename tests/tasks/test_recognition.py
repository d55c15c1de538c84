"""What auto makes of small models with the metadata and the files that their makers write."""

import zipfile

import flatbuffers
import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

import edgedeploy
from edgedeploy.pipeline.describe import recognised
from edgedeploy.recipe.schema import Source
from edgedeploy.recognition import hub
from edgedeploy.recognition.labels import read_labels
from edgedeploy.sources.tflite.file import schema
from edgedeploy.support.errors import UsageError
from tests.support.cli import cli
from tests.support.detectors import expected_of, twin
from tests.support.models import make_model, normal
from tests.support.tasks import constant_model, predicted

NAMES = {"names": "{0: 'cat', 1: \"o'possum\"}", "stride": "32", "imgsz": "[32, 64]"}


def test_an_oriented_box_of_a_dynamic_export_is_mapped_back_with_its_outline(tmp_path):
    rows = np.zeros((1, 7, 10))
    rows[0, :, 3] = [32, 16, 20, 8, 0.1, 0.9, np.pi / 2]
    (found,) = predicted(constant_model(tmp_path, {"y": rows}, NAMES | {"task": "obb"}, ("height", "width")))[
        "detections"
    ]
    assert (found["label"], found["box"]) == ("o'possum", pytest.approx([56, 12, 72, 52], abs=0.1))
    np.testing.assert_allclose(found["outline"][0], [72, 12], atol=0.1)


def test_a_guess_that_the_samples_contradict_gives_no_task(tmp_path):
    done = cli(
        "build",
        constant_model(tmp_path, {"y": np.full((1, 6, 10), 2.9)}, NAMES | {"task": "detect"}),
        "-t",
        "jetson-orin",
        "--auto",
        "-o",
        tmp_path / "out",
    )
    assert "auto found no task" in done.out
    assert "its scores would range from 2.9 to 2.9" in done.out


def test_a_classifier_of_timm_is_cropped_and_normalised_as_its_configuration_says(tmp_path):
    own = {"input_size": [3, 32, 64], "mean": [0.5, 0.4, 0.2], "std": [0.25] * 3, "crop_pct": 0.95}
    config = {"num_classes": 2, "label_names": ["cat", "dog"], "pretrained_cfg": own}
    model = constant_model(tmp_path, {"y": np.log([[1, 3]])}, size=("h", "w"), config=config)
    image = {"color": "rgb", "mean": [127.5, 102, 51], "scale": 63.75, "resize": "crop", "crop_share": 0.95}
    image["interpolation"] = "bicubic"
    assert recognised(Source(path=str(model)))[0]["inputs"] == {"x": {"shape": [1, 3, 32, 64], "image": image}}
    assert predicted(model)["classes"][0] == {"label": "dog", "score": pytest.approx(0.75, abs=0.01), "class": 1}


def test_a_detector_of_hugging_face_becomes_an_archive_that_decodes(tmp_path):
    boxes, logits = np.tile([0.5, 0.5, 0.25, 0.5], (1, 6, 1)), np.tile([0.0, 0, 9], (1, 6, 1))
    logits[0, 4] = np.log([1, 8, 1])
    config = {"architectures": ["DetrForObjectDetection"], "id2label": {"0": "cat", "1": "dog"}}
    preprocessor = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    model = constant_model(tmp_path, {"a": logits, "b": boxes}, config=config, preprocessor_config=preprocessor)
    (found,) = predicted(model, "oak-d")["detections"]
    assert (found["label"], found["score"]) == ("dog", pytest.approx(0.8, abs=0.01))
    assert found["box"] == pytest.approx([48, 16, 80, 48], abs=0.5)
    done = cli("package", tmp_path / "out", "--format", "nn-archive", "--out", tmp_path / "a.tar.xz")
    assert "gives the source's detections: 3 of 3" in done.err


def test_a_size_that_nothing_states_is_asked_for_with_a_flag_that_works(tmp_path):
    model = constant_model(tmp_path, {"y": [[1, 2]]}, size=("h", "w"), preprocessor_config={"do_normalize": False})
    command = ["check", model, "-t", "jetson-orin", "--auto"]
    assert cli(*command, *cli(*command).err.split()[-2:]).code == 0


def test_the_preprocessor_of_a_model_for_sound_is_no_obstacle(tmp_path):
    onnx.save(make_model([helper.make_node("Tanh", ["x"], ["y"])], {"x": normal(1, 400)}, ["y"]), tmp_path / "a.onnx")
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": true, "sampling_rate": 16000}')
    assert hub.stated_size({hub.PREPROCESSOR: (tmp_path / hub.PREPROCESSOR).read_bytes()}) is None
    assert cli("check", tmp_path / "a.onnx", "-t", "jetson-orin", "--auto").code == 0


def test_a_damaged_configuration_is_named(tmp_path):
    model = constant_model(tmp_path, {"y": [[1, 2]]})
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(UsageError, match=r"config\.json: it is not JSON"):
        predicted(model)


def tflite_metadata(mean, deviation, labels):
    """A ModelMetadata of metadata_schema.fbs, for one picture and one output with a label file."""
    builder = flatbuffers.Builder()

    def table(fields):
        builder.StartObject(8)
        for slot, value in fields.items():
            if isinstance(value, bytes):
                builder.PrependUint8Slot(slot, value[0], 0)
            else:
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return builder.EndObject()

    def listed(item):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    numbers = table(dict(enumerate(builder.CreateNumpyVector(np.float32([each])) for each in (mean, deviation))))
    picture = table({4: listed(table({0: b"\1", 1: numbers}))})
    scores = table({6: listed(table({0: builder.CreateString(labels), 2: b"\2"}))})
    builder.Finish(table({3: listed(table({2: listed(picture), 3: listed(scores)}))}), b"M001")
    return np.frombuffer(builder.Output(), "uint8")


def test_tflites_metadata_gives_the_normalisation_and_the_packed_labels(shared, tmp_path):
    model = schema().ModelT.InitFromPackedBuf(
        next((shared / "cases/models/selfie_segmentation").glob("*.tflite")).read_bytes()
    )
    model.buffers.append(schema().BufferT(data=tflite_metadata(3, 250, "names.txt")))
    model.metadata = [schema().MetadataT("TFLITE_METADATA", len(model.buffers) - 1)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "model.tflite").write_bytes(builder.Output())
    with zipfile.ZipFile(tmp_path / "model.tflite", "a") as packed:
        packed.writestr("names.txt", "person\n")
    keys = recognised(Source(path=str(tmp_path / "model.tflite")))[0]
    assert [each["image"] for each in keys["inputs"].values()] == [{"color": "rgb", "mean": 3, "scale": 250}]
    assert (keys["task"]["kind"], keys["task"]["labels"]) == ("segmentation", ["background", "person"])


@pytest.mark.parametrize(
    "text",
    [
        "\ncat\ntraffic light\n\n",
        "0 background\n1: cat\n2  traffic light",
        "1,cat\r\n2,traffic light\r\n",
        "1. cat\n2. traffic light",
        "2\ttraffic light\n1\tcat\n0\tbackground",
        "{0: 'none',\n 1: 'cat',\n 2: \"traffic light\"}",
        "item { id: 2 name: '/m/1' display_name: \"traffic light\" }\n# item {\nitem {\n  name: 'cat'\n  id: 1\n}",
    ],
)
def test_each_form_of_label_file_gives_the_same_numbers(text):
    assert read_labels(text, "labels.txt")[1:] == ["cat", "traffic light"]


@pytest.mark.parametrize("text", ["20 km/h\n30 km/h", "1 euro\n2 euro\n5 euro", "0\n1\n2", "1 cent\n50 pence"])
def test_a_number_that_belongs_to_a_name_stays(text):
    assert read_labels(text, "labels.txt") == text.split("\n")


def test_the_metadata_beside_an_export_of_ultralytics_is_read(tmp_path):
    rows = np.zeros((1, 6, 10))
    rows[0, :, 3] = [0.5, 0.5, 0.25, 0.5, 0.1, 0.9]  # normalised, as in TFLite
    (tmp_path / "metadata.yaml").write_text(
        "stride: 32\ntask: detect\nimgsz:\n- 32\n- 64\nnames:\n  0: 'no'\n  1: dog\n"
    )
    (found,) = predicted(constant_model(tmp_path, {"y": rows}, size=("h", "w")))["detections"]
    assert (found["label"], found["box"]) == ("dog", pytest.approx([48, 16, 80, 48], abs=0.5))


def with_tail(shared, folder, outputs, nodes, **weights):
    """The shared YOLO11 with no metadata, and these nodes behind its `rows` of [1, cells, 7]."""
    model = onnx.load(shared / "cases/detectors/yolo11/model.onnx")
    tail = onnx.parser.parse_graph(f"g () => ({outputs}) {{ rows = Transpose<perm = [0, 2, 1]>(output0) {nodes} }}")
    del model.metadata_props[:], model.graph.output[:]
    model.graph.node.extend(tail.node)
    model.graph.output.extend(tail.output)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(each), name) for name, each in weights.items())
    onnx.save(model, folder / "model.onnx")
    (folder / "labels.txt").write_text("disc\nsquare\ntriangle\n")
    return folder / "model.onnx"


BEST = """boxes, each = Split<axis = 2>(rows, parts)  scores = ReduceMax(each, two)
    index = ArgMax<axis = 2>(each)  classes = Cast<to = 1>(index)"""


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("float[1, 525, 7] rows", ""),
        ("float[1, 525, 1] classes, float[1, 525, 4] boxes, float[1, 525, 1] scores", BEST),
        ("float[1, 525, 6] y", BEST + " y = Concat<axis = 2>(classes, scores, boxes)"),
    ],
)
@pytest.mark.parametrize("target", ["jetson-orin", "oak-d"])
def test_a_yolo_in_another_layout_gives_its_trainers_boxes(shared, tmp_path, outputs, nodes, target):
    model, (picture, expected) = (
        with_tail(shared, tmp_path, outputs, nodes, parts=[4, 3], two=[2]),
        [*expected_of(shared, "yolo11").items()][2],
    )
    settings = {"auto": True, "inputs.images.image.scale": 255, "samples": str(picture)}
    found = edgedeploy.build(model, target, tmp_path / "out", settings=settings).predict(picture)[0]["detections"]
    assert len(found) == len(expected)
    assert all(twin(each, found) for each in expected)


def test_boxes_that_may_be_read_in_two_ways_are_asked_about(tmp_path):
    """They are no corners, and nothing says whether they start at a corner or at the centre."""
    graph = """<ir_version: 8, opset_import: ["": 17]> g (float[1, 3, 32, 64] x) => (float[1, 2, 6] y)
        <float[1, 2, 4] boxes = {30.5, 20.5, 9.5, 7.5, 40, 10, 8, 8}, float[1, 2, 2] logits = {2, 0, -5, -9}> {
        mean = ReduceMean<keepdims = 0>(x)  moved = Add(logits, mean)  each = Sigmoid(moved)
        best = ReduceMax<axes = [2]>(each)  index = ArgMax<axis = 2>(each)  kind = Cast<to = 1>(index)
        y = Concat<axis = 2>(boxes, best, kind) }"""
    onnx.save(onnx.parser.parse_model(graph), model := tmp_path / "model.onnx")
    image = {"inputs.x.image.scale": 255}
    with pytest.raises(UsageError, match=r"order of a box's numbers.*\n.*--set task\.box_format="):
        predicted(model, **image)
    assert predicted(model, **image, **{"task.box_format": "xywh"})["detections"][0]["box"] == [61, 41, 80, 56]


def test_a_yolo_is_letterboxed_unless_its_recipe_says_otherwise(shared, tmp_path):
    def frame(**image):
        settings = {"inputs.images.image": {"scale": 255, **image}}
        build = edgedeploy.build(
            shared / "cases/detectors/yolo11/model.onnx", "jetson-orin", tmp_path, settings=settings
        )
        return build.manifest.inputs[0].image.resize, build.manifest.inputs[0].image.fill

    assert [frame(), frame(resize="stretch")] == [("letterbox", 114), ("stretch", 0)]
