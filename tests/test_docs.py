"""The docs as a newcomer with only a clone meets them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgedeploy
from tests.support.projects import parse, project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("recipes/*/README.md"))]


def test_the_tutorial_works_as_it_is_written(tmp_path):
    for name in ("docs", "recipes"):
        (tmp_path / name).symlink_to(ROOT / name)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, text in re.findall(r"```(sh|yaml)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL):
        if kind == "yaml":
            (tmp_path / "tutorial" / "recipe.yaml").write_text(text)
        else:
            done = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    written = (
        "tutorial/results/clip.annotated.mp4",
        "tutorial/compare.html",
        "tutorial/app/main.py",
        "tutorial/mesh/1.png",
    )
    assert all((tmp_path / name).stat().st_size for name in written)


def test_only_the_contributors_page_names_what_a_clone_lacks():
    code = [
        path
        for folder in ("edgedeploy", "backends", "targets", "benchmarks", "tools")
        for path in (ROOT / folder).rglob("*.py")
    ]
    naming = [path.name for path in (*PAGES, *code, ROOT / "Makefile") if "../shared" in path.read_text()]
    assert naming == ["contributing.md"]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        assert not anchor or anchor in anchors(linked), f"{file}#{anchor}"


def test_the_whole_decomposition_on_the_page_of_custom_ops_builds(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/custom-ops.md").read_text(), re.DOTALL)
    (tmp_path / "shift.py").write_text(next(block for block in blocks if "def decompose" in block))
    model = parse("g (float[1, 4, 2, 3] x) => (float[1, 4, 2, 3] y) { y = my.Shift<count = 1>(x) }", domains=["my"])
    build = edgedeploy.build(project(tmp_path, model, custom_ops=["shift.py"]), "myriad", tmp_path / "out")
    assert build.run({"x": np.ones((1, 4, 2, 3), "float32")})["y"][0, :2, 0].tolist() == [[0, 1, 1], [1, 1, 1]]
