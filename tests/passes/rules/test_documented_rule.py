import re
from pathlib import Path

import onnx

import edgedeploy
from tests.support.models import normal, single_node

PAGE = Path(__file__).parents[3] / "docs" / "rules.md"


def test_the_manuals_rule_replaces_the_built_in_one(tmp_path):
    blocks = dict(re.findall(r"```(yaml|python)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    (tmp_path / "recipe.yaml").write_text(blocks["yaml"])
    (tmp_path / "my_rules.py").write_text(blocks["python"])
    onnx.save(single_node("Gelu", normal(4, 50), opset=20)[0], tmp_path / "model.onnx")
    build = edgedeploy.build(tmp_path / "recipe.yaml", target="myriad", out=tmp_path / "out")
    assert [(each.rule, each.bound) for each in build.manifest.rewrites if each.bound] == [("gelu_as_sigmoid", 0.02)]
