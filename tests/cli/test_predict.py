import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import edgedeploy
from tests.support.cli import cli
from tests.support.detectors import assert_same_detections, auto_build
from tests.support.projects import small_project


@pytest.fixture(scope="module")
def build(shared, tmp_path_factory):
    return auto_build(shared, "yolo11", "oak-d", tmp_path_factory.mktemp("predict"))


@pytest.fixture
def photos(shared, tmp_path):
    (tmp_path / "photos/more").mkdir(parents=True)
    for name in ("a.jpg", "more/a.jpg"):
        shutil.copy(shared / "shapes/images/val/000.jpg", tmp_path / "photos" / name)
    return tmp_path / "photos"


def test_it_prints_labels_and_draws_on_copies(build, photos, tmp_path):
    (photos / "broken.png").write_text("no picture")
    done = cli("predict", build.folder, photos, "--out", tmp_path / "results")
    assert done.out.splitlines()[:2] == ["a.jpg", "  disc  0.96  (199, 11) to (307, 120)"]
    assert "cannot read" in done.err
    before, after = (np.asarray(Image.open(each / "more/a.jpg"), int) for each in (photos, tmp_path / "results"))
    changed = np.abs(after - before).max(2) > 60
    assert changed[60, 197:202].any()
    assert not changed[:, :190].any()
    assert cli("predict", build.folder, photos, "--out", tmp_path / "results").code == 0


def test_no_picture_of_the_users_is_replaced(build, photos):
    before = (photos / "a.jpg").read_bytes()
    assert "would replace it" in cli("predict", build.folder, photos, "--out", photos).err
    assert (photos / "a.jpg").read_bytes() == before


def test_boxes_are_in_the_picture_as_a_viewer_shows_it(build, photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photos / "a.jpg").rotate(90, expand=True).save(photos / "phone.png", exif=exif)
    upright, turned = cli("predict", build.folder, photos / "a.jpg", photos / "phone.png", "--json").json
    assert (list(turned), turned["file"]) == (["file", "detections"], "phone.png")
    assert_same_detections(turned["detections"], upright["detections"])
    assert cli("predict", build.folder, photos / "a.jpg", "--min-score", 0.99, "--json").json[0]["detections"] == []


def test_a_video_gives_an_entry_for_each_frame_and_an_annotated_video(build, photos, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, (320, 240))
    for _ in range(3):
        video.write(cv2.imread(str(photos / "a.jpg")))
    video.release()
    entries = build.predict(tmp_path / "clip.mp4", out=tmp_path / "results")
    assert [(each["frame"], each["detections"][0]["label"]) for each in entries] == [(n, "disc") for n in range(3)]
    assert cv2.VideoCapture(str(tmp_path / "results/clip.annotated.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_what_is_missing_is_named(build, photos, tmp_path):
    plain = edgedeploy.build(small_project(tmp_path), "myriad", tmp_path / "plain")
    assert "build with --auto" in cli("predict", plain.folder, photos).err
    assert "from 0 to 1" in cli("predict", build.folder, photos, "--min-score", 25).err
    assert "does not exist" in cli("predict", build.folder, tmp_path / "none.jpg").err
