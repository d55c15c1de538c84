"""The worked examples, made and built as their READMEs say."""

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
