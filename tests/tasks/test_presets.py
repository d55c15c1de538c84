"""The presets as users meet them. tests/cases/test_families.py holds them against each family's own code."""

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.support.errors import UsageError
from tests.support.cli import cli
from tests.support.detectors import assert_same_detections
from tests.support.tasks import constant_model, predicted

NAMES = """blazeface facemesh fastestdet movenet nanodet omz-ssd picodet ppocr-det ppocr-rec scrfd selfie ultraface
    yolox yunet""".split()  # noqa: SIM905


def scrfd(folder, batch=(), widths=(1, 4, 10)):
    """One face, from the second box of the cell at column 2 and row 1 of the grid of stride 16."""
    outputs = {f"o{width}_{rows}": np.zeros((*batch, rows, width)) for width in widths for rows in (128, 32, 8)}
    row = 2 * (1 * 4 + 2) + 1
    face = {1: [0.9], 4: [1, 0.5, 0.5, 1.5], 10: [-0.5, 0, 0.25, 0, 0, 0.5, -0.5, 1, 0.25, 1]}
    for width in widths:
        outputs[f"o{width}_32"][..., row, :] = face[width]
    return constant_model(folder, outputs, size=(64, 64))


@pytest.mark.parametrize(("target", "batch", "widths"), [("oak-d", (), (1, 4, 10)), ("jetson-orin", (1,), (4, 1))])
def test_scrfd_counts_in_strides_from_the_corner_of_a_cell(tmp_path, target, batch, widths):
    (face,) = predicted(scrfd(tmp_path, batch, widths), target, (128, 100), preset="scrfd")["detections"]
    assert (face["label"], face["box"]) == ("face", pytest.approx([32, 16, 80, 80], abs=0.2))
    if 10 in widths:
        np.testing.assert_allclose(face["keypoints"], [[48, 32], [72, 32], [64, 48], [48, 64], [72, 64]], atol=0.2)


def test_prior_boxes_give_what_the_models_own_decoding_does(shared, tmp_path):
    """UltraFace, whole and cut before the nodes that apply its priors."""
    source, picture = shared / "cases/models/ultraface/model.onnx", shared / "images/astronaut.png"
    joins = [node for node in onnx.load(source).graph.node if node.op_type == "Concat" and len(node.input) == 4]
    offsets = [node.output[0] for node in joins if node.attribute[0].i == 1][-1]
    whole, cut = (
        edgedeploy.build(source, "jetson-orin", tmp_path / name, settings={"preset": "ultraface", **more})
        for name, more in {"whole": {}, "cut": {"outputs": ["scores", offsets]}}.items()
    )
    assert (whole.manifest.task.grid, len(cut.manifest.task.grid.priors)) == (None, 4)
    assert_same_detections(cut.predict(picture)[0]["detections"], whole.predict(picture)[0]["detections"])


def test_a_preset_that_does_not_fit_is_refused_and_the_one_that_does_is_named(tmp_path):
    model = scrfd(tmp_path)
    refused = cli("check", model, "-t", "jetson-orin", "--preset", "nanodet")
    asked = cli("check", model, "-t", "jetson-orin", "--auto")
    warned = cli("check", model, "-t", "jetson-orin", "--auto", "--set", "inputs.x.image.scale=255")
    assert (refused.code, "preset-mismatch" in refused.err, asked.code, warned.code) == (2, True, 2, 0)
    assert all("pass --preset scrfd," in text for text in (refused.err, asked.err, warned.out))
    assert "# preset: scrfd" in cli("init", model, "--out", "-").out


def test_outputs_that_could_change_places_are_not_guessed(tmp_path):
    outputs = {
        f"{name}{rows}": np.full((1, rows, 32), value)
        for name, value in {"a": 0.2, "b": 0.7}.items()
        for rows in (32, 8, 2)
    }
    with pytest.raises(UsageError, match="could change places"):
        predicted(constant_model(tmp_path, outputs), preset="nanodet")


def test_a_preset_written_out_or_copied_gives_the_same_and_the_recipes_keys_win(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = predicted(model := scrfd(tmp_path), preset="scrfd")
    assert cli("init", model, "--preset", "scrfd").code == 0
    assert "preset:" not in (tmp_path / "recipe.yaml").read_text()
    assert predicted(tmp_path / "recipe.yaml") == expected

    for label in ("head", "visage"):  # the cache must see the change
        (tmp_path / "mine.yaml").write_text(cli("presets", "scrfd").out.replace("[face]", f"[{label}]"))
        assert predicted(model, preset="mine.yaml")["detections"][0]["label"] == label
    own = {"task.labels": ["mug"], "inputs.x.image.resize": "stretch"}
    (found,) = predicted(model, preset="scrfd", **own)["detections"]
    assert (found["label"], found["box"]) == ("mug", pytest.approx([32, 8, 80, 40], abs=0.2))


def test_a_mistake_in_a_presets_file_has_its_line(tmp_path):
    (tmp_path / "mine.yaml").write_text("image: {color: rgb}\noutputs: {y: [any]}\ntask: {kind: depth, mapp: y}\n")
    with pytest.raises(UsageError, match=r"mine\.yaml, line 3: there is no key 'mapp'.*\n.*'map'"):
        predicted(scrfd(tmp_path), preset=str(tmp_path / "mine.yaml"))


def test_the_presets_are_listed_and_a_slip_is_corrected(tmp_path):
    assert [each["name"] for each in cli("presets", "--json").json] == NAMES
    assert "did you mean 'yunet'" in cli("check", scrfd(tmp_path), "-t", "oak-d", "--preset", "yunnet").err


def test_a_recogniser_with_no_dictionary_asks_for_one(tmp_path):
    model = constant_model(tmp_path, {"y": np.eye(4)[None, [1, 1, 0, 1, 3, 2]] * 0.9})
    with pytest.raises(UsageError, match=r"characters.*\n.*task\.dictionary"):
        predicted(model, preset="ppocr-rec")
    (tmp_path / "chars").write_bytes("\ufeff1\r\n猫\r\n".encode())
    assert predicted(model, preset="ppocr-rec", **{"task.dictionary": str(tmp_path / "chars")})["text"] == "11 猫"
    (tmp_path / "chars").unlink()
    assert edgedeploy.Build.open(tmp_path / "out").predict(tmp_path / "a.png")[0]["text"] == "11 猫"
