"""A package that is a folder: its notes, and the listing by which it is packaged again."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import file_hash, tree_hashes
from edgedeploy.support.progress import progress
from edgedeploy.support.writing import staging_for, update_folder

NOTES = "EDGEDEPLOY.txt"
LISTING = ".edgedeploy.json"


def _listed(home: Path, root: Path) -> dict[str, str]:
    path = home / LISTING
    if path.exists():
        try:
            return {**json.loads(path.read_bytes()), path.relative_to(root).as_posix(): file_hash(path)}
        except (ValueError, TypeError):
            message = f"{path} is damaged, so edgedeploy cannot tell its own files from yours"
            raise UsageError("out-exists", message, "choose another --out") from None
    if (home.exists() and not home.is_dir()) or any(home.glob("[!.]*")):
        message = f"{home} exists, and has no {LISTING} that tells edgedeploy's files from yours"
        raise UsageError("out-exists", message, "choose a new or empty folder for --out")
    return {}


@contextlib.contextmanager
def package_folder(root: Path, notes: Sequence[str], derived: Collection[str] = (), home: str = "") -> Iterator[Path]:
    """Gives an empty folder, whose files go into `root` once they are whole.

    `derived` are the files that the package's own scripts make. Where `root` holds several packages, `home` is the
    folder of this one's notes.
    """
    _listed(root / home, root)
    with staging_for(root) as draft:
        (draft / home).mkdir(exist_ok=True)
        yield draft
        (draft / home / NOTES).write_text("\n".join([*notes, ""]), "utf-8", "replace")
        listing = json.dumps(tree_hashes(draft), indent=1)
        (draft / home / LISTING).write_text(f"{listing}\n")
        update_folder(draft, root, lambda: _listed(root / home, root), derived=derived, keeps_edits=True)
    for note in notes:
        progress(note)
