"""`compare --size --fps`."""

import re
import shlex

import pytest

from edgedeploy.compare import compare
from tests.support.cli import cli

SIZES = ("--size", "96", "--size", "160", "--size", "320x256")


@pytest.fixture(scope="module")
def given(shared, tmp_path_factory):
    model, out = shared / "cases/detectors/yolo11/model.onnx", tmp_path_factory.mktemp("it's here")
    return model, "--auto", "-t", "oak-d", *SIZES, "--data", shared / "shapes/data.yaml", "-o", out


@pytest.fixture(scope="module")
def compared(given, tmp_path_factory):
    page = tmp_path_factory.mktemp("page") / "a.html"
    return cli("compare", *given, "--fps", 30, "--html", page), page.read_text()


def test_it_marks_the_most_accurate_that_is_fast_enough_and_its_command_builds(given, compared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done, page = compared
    # The model was trained at 160, so the largest is not the most accurate.
    assert re.findall(r"^\* +(\S+)", done.out, re.MULTILINE) == ["oak-d-160"]
    assert len(re.findall(r"^.* oak-d-\S+ .*\(source .*\(estimated\)", done.out, re.MULTILINE)) == 3
    assert (page.count('class="best"'), "mAP50-95 against frames a second" in page) == (1, True)
    program, *words = shlex.split(done.out.partition("To build it alone:")[2].splitlines()[1])
    assert (program, cli(*words).code) == ("edgedeploy", 0)
    blobs = tmp_path / "build/model/oak-d/model.blob", given[-1] / "oak-d-160/model.blob"
    assert blobs[0].read_bytes() == blobs[1].read_bytes()


def test_a_higher_rate_takes_a_smaller_size_and_then_none(given, compared):
    folders = sorted(given[-1].iterdir())
    rates = {each.name: each.frame_rate.value for each in compare(builds=folders).entries}
    assert rates["oak-d-96"] > rates["oak-d-160"] > rates["oak-d-320x256"]
    assert compare(builds=folders, fps=rates["oak-d-160"] + 1).best.name == "oak-d-96"
    assert "Only --data can tell" in cli("compare", *folders, "--fps", 1).out
    assert cli("compare", *folders, "--fps", 5000, "--json").json["best"] is None
    assert (
        "No build reaches 5000 frames a second. The fastest is oak-d-96" in cli("compare", *folders, "--fps", 5000).out
    )


@pytest.mark.parametrize(
    ("flags", "words"), [("--fps 0", "above 0"), ("--fps nan", "above 0"), ("--size big", "as in 320")]
)
def test_a_bad_flag_is_refused_before_any_build(given, flags, words):
    done = cli("compare", *given, *flags.split())
    assert (done.code, words in done.err, "lowering" in done.err) == (2, True, False)
