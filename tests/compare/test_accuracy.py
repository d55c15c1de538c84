import json
import weakref

import numpy as np
import pytest
from PIL import Image

from edgedeploy.compare import compare, scoring
from edgedeploy.compare.accuracy import Detections
from edgedeploy.support.errors import UsageError
from edgedeploy.support.threads import THREADS
from tests.compare.test_compare import HOSTILE
from tests.support.cli import cli
from tests.support.projects import parse, project

COLOURS = {"red": (200, 90, 10), "green": (10, 200, 90), "blue": (90, 10, 200)}


@pytest.mark.parametrize(
    ("data", "map50", "map50_95"), [("coco_rough.json", 0.861, 0.342), ("coco.json", 1, 0.995), ("data.yaml", 1, 0.995)]
)
def test_the_map_is_that_of_the_trainers_own_detections(shared, tmp_path, data, map50, map50_95):
    model, flags = shared / "cases/detectors/yolo11/model.onnx", ["-t", "oak-d", "-t", "jetson-orin", "--out", tmp_path]
    done = cli("compare", model, "--auto", "--data", shared / "shapes" / data, "--json", *flags)
    expected = pytest.approx({"map50": map50, "map50_95": map50_95}, abs=0.02)
    assert done.json["accuracy"] == dict.fromkeys(("source", "oak-d", "jetson-orin"), expected)
    assert [each["samples"] for each in done.json["targets"]] == ["24 images"] * 2
    assert all(each["errors"]["output0"]["value"] > 1e-5 for each in done.json["targets"])  # in FP16
    assert "scoring oak-d on 24 pictures" in done.err


def colour_model(folder, kind, labels):
    """Its classes are the channels, of the whole picture or of each pixel."""
    node = "GlobalAveragePool" if kind == "classification" else "Relu"
    model = parse(f"net (float[1, 3, 8, 8] x) => (float[1, 3, h, w] y) {{ y = {node}(x) }}")
    return project(
        folder, model, inputs={"x": {"image": {"scale": 255}}}, task={"kind": kind, "labels": labels, "axis": 1}
    )


def class_folders(folder, contents):
    for name, colours in contents.items():
        (folder / "data" / name).mkdir(parents=True)
        for index, colour in enumerate(colours):
            Image.new("RGB", (12, 9), COLOURS[colour]).save(folder / "data" / name / f"{index}.png")
    return folder / "data"


def test_classes_are_matched_by_name_and_the_page_shows_the_weakest_first(tmp_path, caplog):
    recipe = colour_model(tmp_path, "classification", ["Dark red, crimson", HOSTILE, "blue"])
    data = class_folders(tmp_path, {"blue": ["blue", "blue"], "dark_red": ["red", "green"], "mauve": ["red"]})
    found = compare(recipe, ["myriad"], out=tmp_path / "out", data=data, html=tmp_path / "page.html")
    assert found.accuracy == {name: {"top1": 0.75, "top5": 1} for name in ("source", "myriad")}
    assert "the model has no class 'mauve'" in caplog.text
    section = (tmp_path / "page.html").read_text().partition('id="accuracy"')[2].partition("</section>")[0]
    assert section.index("Dark red") < section.index(">blue<") < section.index("<h4>1.png") < section.index("<h4>0.png")
    assert compare(builds=[tmp_path / "out/myriad"], data=data).accuracy == {"myriad": {"top1": 0.75, "top5": 1}}


def test_data_for_other_classes_or_another_task_is_refused(shared, tmp_path):
    recipe = colour_model(tmp_path, "classification", list(COLOURS))
    for data, words in (
        (class_folders(tmp_path, {"cat": ["red"]}), "other-classes"),
        (shared / "shapes", "other-task"),
    ):
        with pytest.raises(UsageError, match=words):
            compare(recipe, ["myriad"], out=tmp_path / "out", data=data)


def test_the_miou_leaves_out_what_is_not_labelled(tmp_path):
    for name in ("images", "masks"):
        (tmp_path / "data" / name).mkdir(parents=True)
    picture, mask = Image.new("RGB", (8, 8), COLOURS["red"]), np.zeros((8, 8), "uint8")
    picture.paste(COLOURS["blue"], (4, 0, 8, 8))
    mask[:, 6:], mask[:2] = 2, 255
    picture.save(tmp_path / "data/images/a.bmp")
    Image.fromarray(mask).save(tmp_path / "data/masks/a.png")
    recipe = colour_model(tmp_path, "segmentation", list(COLOURS))
    done = cli(
        "compare",
        recipe,
        "-t",
        "myriad",
        "--out",
        tmp_path / "out",
        "--data",
        tmp_path / "data",
        "--html",
        tmp_path / "a.html",
    )
    assert f"mIoU (source: {(4 / 6 + 2 / 4) / 2:.3f})" in done.out

    Image.fromarray(mask[1:]).save(tmp_path / "data/masks/a.png")
    assert "a.png: it is 8x7, and its picture 8x8" in cli("compare", tmp_path / "out", "--data", tmp_path / "data").err


def test_boxes_that_were_drawn_on_a_picture_turned_another_way_are_refused(shared, tmp_path):
    data = json.loads((shared / "shapes/coco.json").read_text())
    for image in data["images"]:
        image["file_name"] = str(shared / "shapes/images/val" / image["file_name"])
    data["images"][0] |= {"width": 240, "height": 320}
    (tmp_path / "turned.json").write_text(json.dumps(data))
    with pytest.raises(UsageError, match=r"000\.jpg: it is 320x240 when upright"):
        compare(
            shared / "cases/detectors/yolo11/model.onnx",
            ["oak-d"],
            out=tmp_path / "out",
            settings={"auto": True},
            data=tmp_path / "turned.json",
        )


def map50(truth, found):
    scorer = Detections(0.25)
    scorer.add({"detections": truth}, {"detections": [each | {"score": 1 - n / 1000} for n, each in enumerate(found)]})
    return scorer.accuracy().figures["map50"]


def boxes(count, classes):
    return [{"class": n % classes, "box": [10 * n, 0, 10 * n + 8, 8]} for n in range(count)]


def test_the_cap_of_100_boxes_holds_for_each_class():
    assert map50(boxes(240, 3), boxes(240, 3)) == pytest.approx(1)
    assert map50(boxes(200, 1), boxes(200, 1)) == pytest.approx(0.5, abs=0.01)


def test_a_difficult_box_is_neither_hit_nor_missed_and_excuses_nothing_inside_it():
    plain, hard = boxes(2, 1)
    truth, speck = [plain, hard | {"is_difficult": True}], hard | {"box": [11, 1, 13, 3]}
    assert [map50(truth, found) for found in ([plain], [hard, plain], [speck, plain])] == pytest.approx([1, 1, 0.5])


def test_few_pictures_are_held_at_a_time(tmp_path, monkeypatch):
    held, counts, real = [], [], scoring.open_picture

    def open_picture(path):
        held.append(weakref.ref(picture := real(path)))
        counts.append(sum(each() is not None for each in held))
        return picture

    monkeypatch.setattr(scoring, "open_picture", open_picture)
    recipe, data = (
        colour_model(tmp_path, "classification", list(COLOURS)),
        class_folders(tmp_path, {"red": ["red"] * 12}),
    )
    compare(recipe, ["myriad"], out=tmp_path / "out", data=data)
    assert (len(counts), max(counts) <= THREADS + 3) == (24, True)


@pytest.mark.parametrize(("names", "number"), [("blue\nred\ngreen", 0), ("green\nblue", 2), ("rest\ngreen\nblue", 2)])
def test_masks_are_paired_with_the_model_by_their_list_of_names(tmp_path, names, number):
    data = class_folders(tmp_path, {"images": ["blue"], "masks": []})
    Image.new("L", (12, 9), number).save(data / "masks/0.png")
    (data / "labels.txt").write_text(names)
    found = compare(colour_model(tmp_path, "segmentation", list(COLOURS)), ["myriad"], out=tmp_path / "out", data=data)
    assert found.accuracy["source"] == {"miou": 1}
