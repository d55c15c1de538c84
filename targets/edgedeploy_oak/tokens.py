"""The secrets that standalone cameras ask of their clients. They stay on this PC, outside any build folder."""

from __future__ import annotations

import hashlib
import os
import secrets
from pathlib import Path

from edgedeploy.support.errors import MissingError
from edgedeploy.support.paths import state_root

VARIABLE = "EDGEDEPLOY_CAMERA_TOKEN"


def token_id(token: str) -> str:
    """By which a camera says which token it wants."""
    return hashlib.sha256(token.encode()).hexdigest()[:16]


def token_folder() -> Path:
    return state_root() / "camera-tokens"


def new_token() -> str:
    token = secrets.token_hex(32)
    token_folder().mkdir(0o700, parents=True, exist_ok=True)
    path = token_folder() / token_id(token)
    path.touch(0o600)
    path.write_text(f"{token}\n")
    return token


def find_token(wanted: str, host: str) -> str:
    kept = (path.read_text().strip() for path in token_folder().glob("*") if path.name == wanted)
    for token in (os.environ.get(VARIABLE, "").strip(), *kept):
        if token_id(token) == wanted:
            return token
    raise MissingError(
        "no-token",
        f"{host} serves only a client with its token, and {token_folder()} has no file {wanted!r}",
        f"copy that file from the PC that flashed the camera, put its content in {VARIABLE}, or flash the camera again",
    )
