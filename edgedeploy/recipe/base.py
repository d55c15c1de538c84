"""What every part of the recipe schema shares."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable mapping of recipe keys. An unknown key is an error, never ignored.

    A docstring under a key becomes its description in the JSON Schema.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    main_key: ClassVar[str | None] = None  # the section may be written as the value of this key alone

    @property
    def claims_detections(self) -> bool:
        """Whether these keys say how a device decodes the outputs, which a package must then be held to."""
        return False
