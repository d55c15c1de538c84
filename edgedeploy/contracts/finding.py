"""What a backend or a family of devices reports about this machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A line of `edgedeploy doctor`."""

    subject: str
    ok: bool
    detail: str
    hint: str | None = None
