"""`edgedeploy schema`"""

from edgedeploy.cli.common import say_json


def command() -> None:
    """Print the recipe's JSON Schema, for editors."""
    from edgedeploy.pipeline.targets.recipe_schema import json_schema

    say_json(json_schema())
