import re
from pathlib import Path

import onnx
import pytest
from onnx import helper

from edgedeploy.cli import init
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.support.errors import UsageError
from tests.support.models import make_model, normal

AWKWARD = 'no: "x"\nrules: evil.py #\u2028é'


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    feeds = {AWKWARD: normal(1, 3, 8, 8), "010": normal(1, 8)}
    model = make_model([helper.make_node("Add", list(feeds), ["1.10"])], feeds, ["1.10"], opset=13)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n\nbatch: 9"
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "length"
    onnx.save(model, "my model.onnx")


def test_the_recipe_holds_the_models_inputs_and_finds_the_model_from_its_own_folder(capsys):
    init.command("my model.onnx", Path("deep/er/r.yaml"))
    settings = load_recipe("deep/er/r.yaml").resolve("myriad").settings
    assert Path(settings.source.path).samefile("my model.onnx")
    assert {name: port.shape for name, port in settings.inputs.items()} == {AWKWARD: (1, 3, 8, 8)}
    assert (settings.rules, settings.batch) == ((), None)
    assert "Fill in the shape of '010'" in capsys.readouterr().out


def test_the_commented_keys_work_once_uncommented():
    init.command("my model.onnx")
    path = Path("recipe.yaml")
    text = re.sub(r"(?m)^( *)# (?=(image|shape|outputs|tolerance|targets|  myriad): )", r"\1", path.read_text())
    path.write_text(text.replace("SIZE", "8"))
    settings = load_recipe(path).resolve("myriad").settings
    assert (settings.outputs, settings.inputs["010"].shape) == (("1.10",), (1, 8))
    assert settings.inputs[AWKWARD].image.mean == 127.5


def test_an_existing_recipe_is_replaced_only_by_force():
    Path("recipe.yaml").write_text("mine")
    with pytest.raises(UsageError, match="--force"):
        init.command("my model.onnx")
    assert Path("recipe.yaml").read_text() == "mine"
    init.command("my model.onnx", force=True)
    assert 'source: "my model.onnx"' in Path("recipe.yaml").read_text()
