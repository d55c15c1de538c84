"""What every part of the recipe schema shares."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable mapping of recipe keys. An unknown key is an error, never ignored."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
