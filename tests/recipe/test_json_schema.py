import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from edgedeploy.pipeline.targets.recipe_schema import json_schema

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/recipe.schema.json").read_text())
    assert published == json_schema(), "run: edgedeploy schema > docs/recipe.schema.json"


def test_the_schema_accepts_the_real_recipes(validator, shared):
    paths = [*shared.glob("cases/*/*/recipe.yaml"), *ROOT.glob("recipes/**/*.yaml")]
    assert len(paths) >= 20
    for path in paths:
        validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("precision: FP16", True),
        ("inputs: {x: {shape: 1x3x8x8}, y: [1, 2], z: , w: {image: true}}", True),
        ("nms: host", True),
        ("targets: {oak-d: {shaves: 4, batch: 1}}", True),
        ("presicion: fp16", False),
        ("precision: fp8", False),
        ("inputs: {x: {shape: wide}}", False),
        ("targets: {trt: {shaves: 4}}", False),
        ("targets: {myriad: {source: a}}", False),
    ],
)
def test_the_schema_takes_the_short_forms_and_finds_mistakes(validator, text, valid):
    assert validator.is_valid({"source": "m.onnx", **yaml.safe_load(text)}) == valid
