"""The worked examples, made and built as their READMEs say."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgedeploy

RECIPES = Path(__file__).parents[1] / "recipes"


@pytest.mark.parametrize("name", sorted(path.parent.name for path in RECIPES.glob("*/make_model.py")))
def test_an_example_builds_for_both_backends(name, tmp_path):
    folder = shutil.copytree(RECIPES / name, tmp_path / name)
    subprocess.run([sys.executable, folder / "make_model.py"], check=True, capture_output=True)
    for target in ("myriad", "trt"):
        build = edgedeploy.build(folder / "recipe.yaml", target, tmp_path / target)
        inputs, expected = build.sample()
        assert all(check.passed is not False for check in build.judge(expected, build.run(inputs), "emulated"))
        if name == "denorm":
            (boxes,) = build.run(
                {build.manifest.inputs[0].name: [0.52, 0.2, 0.6, 0.6, 0.84, 0.56, 0.15, 0.99]}
            ).values()
            np.testing.assert_allclose(boxes, [[216.32, 83.2, 249.6, 249.6], [349.44, 232.96, 62.4, 411.84]], rtol=1e-3)


def test_the_examples_with_trained_models_run_as_their_readmes_say(tmp_path):
    shutil.copytree(RECIPES, tmp_path / "recipes", ignore=shutil.ignore_patterns("downloads", "build", "results"))
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def printed(name):
        (script,) = re.findall(r"```sh\n(.*?)```", (RECIPES / name / "README.md").read_text(), re.DOTALL)
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path / "recipes" / name, env=env, capture_output=True, text=True
        )
        assert (done.returncode, "unproven" in done.stdout) == (0, False), done.stdout + done.stderr
        return done.stdout

    counted = printed("people-counter")
    assert ("\n2 people\n" in counted, sorted(re.findall(r"as near as (\S+)", counted))) == (True, ["1.0", "1.4"])
    assert printed("face-mesh").count("mesh: 468 keypoints") == 6
