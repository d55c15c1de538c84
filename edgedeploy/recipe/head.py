"""The recipe's `head`: a detection head that the device's own parser can decode."""

from typing import Literal

from edgedeploy.recipe.base import Section


class Head(Section):
    parser: Literal["ssd", "yolo"]
