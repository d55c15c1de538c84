"""What every part of the recipe schema shares."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """An immutable mapping of recipe keys. An unknown key is an error, never ignored.

    A docstring under a key becomes its description in the JSON Schema.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    main_key: ClassVar[str | None] = None  # the section may be written as the value of this key alone

    @classmethod
    def all_keys(cls) -> dict[str, FieldInfo]:
        """With those that only some of its variants take."""
        return cls.model_fields

    def implied_keys(self) -> dict[str, Any]:
        """Other keys of the recipe that follow from these, where it does not give them."""
        return {}
