"""What auto makes of small models with the metadata and the files that their makers write."""

import json
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import edgedeploy
from edgedeploy.pipeline.describe import recognised
from edgedeploy.recipe.schema import Source
from edgedeploy.recognition import hub
from edgedeploy.recognition.labels import read_labels
from edgedeploy.sources.tflite.file import schema
from edgedeploy.support.errors import UsageError
from tests.support.cli import cli
from tests.support.models import make_model, normal

NAMES = {"names": "{0: 'cat', 1: \"o'possum\"}", "stride": "32", "imgsz": "[32, 64]"}


def saved(folder, outputs, metadata=None, size=(32, 64), **files):
    """The outputs are these arrays, whatever the picture."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "faint"], ["noise"]),
    ]
    nodes += [helper.make_node("Add", ["noise", f"w_{name}"], [name]) for name in outputs]
    weights = {f"w_{name}": np.float32(array) for name, array in outputs.items()} | {"faint": np.float32(1e-3)}
    model = make_model(nodes, {"x": normal(1, 3, 32, 64)}, list(outputs), weights, opset=17)
    for dim, side in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], size, strict=True):
        setattr(dim, "dim_value" if isinstance(side, int) else "dim_param", side)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, folder / "model.onnx")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder / "model.onnx"


def predicted(model, target="jetson-orin"):
    Image.new("RGB", (128, 64)).save(model.parent / "a.png")
    build = edgedeploy.build(model, target, model.parent / "out", settings={"auto": True})
    return build.predict(model.parent / "a.png")[0]


def test_an_oriented_box_of_a_dynamic_export_is_mapped_back_with_its_outline(tmp_path):
    rows = np.zeros((1, 7, 10))
    rows[0, :, 3] = [32, 16, 20, 8, 0.1, 0.9, np.pi / 2]
    (found,) = predicted(saved(tmp_path, {"y": rows}, NAMES | {"task": "obb"}, ("height", "width")))["detections"]
    assert (found["label"], found["box"]) == ("o'possum", pytest.approx([56, 12, 72, 52], abs=0.1))
    np.testing.assert_allclose(found["outline"][0], [72, 12], atol=0.1)


def test_a_guess_that_the_samples_contradict_gives_no_task(tmp_path):
    done = cli(
        "build",
        saved(tmp_path, {"y": np.full((1, 6, 10), 2.9)}, NAMES | {"task": "detect"}),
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
    model = saved(tmp_path, {"y": np.log([[1, 3]])}, size=("h", "w"), config=config)
    image = {"color": "rgb", "mean": [127.5, 102, 51], "scale": 63.75, "resize": "crop", "crop_share": 0.95}
    assert recognised(Source(path=str(model)))[0]["inputs"] == {"x": {"shape": [1, 3, 32, 64], "image": image}}
    assert predicted(model)["classes"][0] == {"label": "dog", "score": pytest.approx(0.75, abs=0.01), "class": 1}


def test_a_detector_of_hugging_face_becomes_an_archive_that_decodes(tmp_path):
    boxes, logits = np.tile([0.5, 0.5, 0.25, 0.5], (1, 6, 1)), np.tile([0.0, 0, 9], (1, 6, 1))
    logits[0, 4] = np.log([1, 8, 1])
    config = {"architectures": ["DetrForObjectDetection"], "id2label": {"0": "cat", "1": "dog"}}
    preprocessor = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    model = saved(tmp_path, {"a": logits, "b": boxes}, config=config, preprocessor_config=preprocessor)
    (found,) = predicted(model, "oak-d")["detections"]
    assert (found["label"], found["score"]) == ("dog", pytest.approx(0.8, abs=0.01))
    assert found["box"] == pytest.approx([48, 16, 80, 48], abs=0.5)
    done = cli("package", tmp_path / "out", "--format", "nn-archive", "--out", tmp_path / "a.tar.xz")
    assert "gives the source's detections: 4 of 4" in done.err


def test_a_size_that_nothing_states_is_asked_for_with_a_flag_that_works(tmp_path):
    model = saved(tmp_path, {"y": [[1, 2]]}, size=("h", "w"), preprocessor_config={"do_normalize": False})
    command = ["check", model, "-t", "jetson-orin", "--auto"]
    assert cli(*command, *cli(*command).err.split()[-2:]).code == 0


def test_the_preprocessor_of_a_model_for_sound_is_no_obstacle(tmp_path):
    onnx.save(make_model([helper.make_node("Tanh", ["x"], ["y"])], {"x": normal(1, 400)}, ["y"]), tmp_path / "a.onnx")
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": true, "sampling_rate": 16000}')
    assert hub.stated_size({hub.PREPROCESSOR: (tmp_path / hub.PREPROCESSOR).read_bytes()}) is None
    assert cli("check", tmp_path / "a.onnx", "-t", "jetson-orin", "--auto").code == 0


def test_a_damaged_configuration_is_named(tmp_path):
    model = saved(tmp_path, {"y": [[1, 2]]})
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
        "item { id: 2 name: '/m/1' display_name: \"traffic light\" }\n# item {\nitem {\n  name: 'cat'\n  id: 1\n}",
    ],
)
def test_each_form_of_label_file_gives_the_same_numbers(text):
    assert read_labels(text, "labels.txt")[1:] == ["cat", "traffic light"]
