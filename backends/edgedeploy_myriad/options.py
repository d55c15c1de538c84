"""The Myriad backend's own recipe keys."""

from __future__ import annotations

import re
from typing import Literal, Self

from pydantic import Field, field_serializer, model_validator

from edgedeploy.support.section import Section


class MyriadOptions(Section):
    shaves: int = Field(default=6, ge=1, le=16)
    """The SHAVE cores, and as many CMX slices, that one inference uses."""
    memory_mb: int | None = Field(default=None, ge=1, le=1000)
    """The memory that the device has for a blob, if it is not the target's usual amount."""
    compiler: Literal["local", "blobconverter"] = "local"
    """blobconverter uploads the model to Luxonis's service, or to blobconverter_url."""
    blobconverter_url: str | None = Field(default=None, pattern=r"^https?://[^\s/]+(/\S*)?$")
    """A server of your own, as `edgedeploy serve` runs. Its token goes first: http://TOKEN:@HOST:PORT."""

    @field_serializer("blobconverter_url")
    def _without_token(self, url: str | None) -> str | None:
        """For the manifest and the printed Plan."""
        return url and re.sub(r"(?<=://)[^/]*@", "", url, count=1)

    @model_validator(mode="after")
    def _url_needs_its_compiler(self) -> Self:
        if self.blobconverter_url and self.compiler != "blobconverter":
            raise ValueError("blobconverter_url is only used with compiler: blobconverter")
        return self
