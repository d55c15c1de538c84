"""The recipe's `nms`: where and how NonMaxSuppression runs."""

from typing import Literal

from edgedeploy.recipe.base import Section


class Nms(Section):
    mode: Literal["auto", "native", "plugin", "tensor", "host"] = "auto"
