"""The recipe's `task`: what the outputs mean, so that results can be judged and drawn."""

from typing import Literal

from edgedeploy.recipe.base import Section


class Task(Section):
    kind: Literal["classification", "detection", "segmentation"]
