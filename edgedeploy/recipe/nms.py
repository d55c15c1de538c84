"""The recipe's `nms`: where and how NonMaxSuppression runs."""

from typing import Any, Literal

from pydantic import Field, model_validator

from edgedeploy.support.section import Section

# Candidates are numbered in the device's floats, and FP16 counts exactly only up to 2048.
MOST_CANDIDATES = 2000


class Nms(Section):
    main_key = "mode"

    mode: Literal["auto", "native", "plugin", "tensor", "host"] = "auto"
    """The target's own operator, a vendor's plugin, fixed-shape tensor operations, or the host's CPU.

    `auto` is exact. A mode on the device caps the candidates where it has no exact form."""
    candidates: int | None = Field(default=None, ge=1, le=MOST_CANDIDATES)
    """How many of the best-scoring boxes NMS considers. Without it, the modes `auto` and `host` consider all."""
    min_score: float | None = None
    """Raises the score threshold of the model's last NMS to this. It changes what the model gives."""
    max_results: int | None = Field(default=None, ge=1)
    """Lowers the number of boxes that its last NMS keeps to this; of each class, where it runs for each."""

    @property
    def edits(self) -> dict[str, float]:
        return self.model_dump(include={"min_score", "max_results"}, exclude_none=True)

    @model_validator(mode="before")
    @classmethod
    def _bare_mode(cls, given: Any) -> Any:
        return {"mode": given} if isinstance(given, str) else given
