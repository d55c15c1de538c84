"""Builds that run together, and share each step whose keys are equal."""

from __future__ import annotations

import contextlib
import errno
import itertools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from edgedeploy import sources
from edgedeploy.cache import Cache
from edgedeploy.errors import MissingError, UsageError
from edgedeploy.folder.build import Build
from edgedeploy.folder.manifest import Manifest
from edgedeploy.folder.publish import check_destination, publish
from edgedeploy.paths import cache_root
from edgedeploy.pipeline.plan import Plan, make_plan
from edgedeploy.progress import progress
from edgedeploy.recipe.load import Recipe, Resolved

if TYPE_CHECKING:
    from edgedeploy.pipeline.conversion import Conversion

T = TypeVar("T")


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # shutil.copytree gathers its errors as text
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or f"[Errno {errno.ENOSPC}]" in str(error):
            where = f" while writing {error.filename}" if error.filename else ""
            hint = "free some space (`edgedeploy cache clean` helps), or move --out or EDGEDEPLOY_CACHE"
            raise MissingError("disk-full", f"the disk is full{where}; earlier builds are unchanged", hint) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENAMETOOLONG):
            hint = "check the path and its permissions; EDGEDEPLOY_CACHE moves the cache"
            raise UsageError("no-access", f"{error.filename}: {error.strerror}", hint) from error
        raise


class Session:
    """A context manager, safe to use from several threads. With `cache=False` nothing outlives it."""

    def __init__(self, *, cache: bool = True) -> None:
        self._reuse = cache
        self._cleanup = contextlib.ExitStack()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._memo: dict[str, tuple[threading.Lock, list[Any]]] = {}

    def __enter__(self) -> Session:
        with disk_errors():
            self.cache = Cache(cache_root())
            self._root = self._cleanup.enter_context(self.cache.scratch())
        if not self._reuse:
            self.cache = Cache(self.scratch())
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def scratch(self) -> Path:
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder

    def shared(self, key: str, make: Callable[[], T]) -> T:
        """The result of `make`, which runs once for each key."""
        with self._lock:
            lock, slot = self._memo.setdefault(key, (threading.Lock(), []))
        with lock:
            if not slot:
                slot.append(make())
            return slot[0]

    def plan(self, recipe: Recipe, target: str) -> tuple[Resolved, sources.Located, Plan]:
        resolved = recipe.resolve(target)
        source = resolved.settings.source
        located = self.shared(f"source {source!r}", lambda: sources.locate(source))
        return resolved, located, make_plan(recipe.name, resolved, located)

    def conversion(self, recipe: Recipe, target: str) -> Conversion:
        """The stages of one build, each computed when it is first read."""
        from edgedeploy.pipeline.conversion import Conversion

        return Conversion(self, *self.plan(recipe, target))

    def build(self, recipe: Recipe, target: str, out: Path | None = None, like: Manifest | None = None) -> Build:
        """`like` is the build that portable.onnx came from, whose contract is kept."""
        with disk_errors():
            resolved, located, plan = self.plan(recipe, target)
            settings = resolved.settings
            out = (out or Path("build", recipe.name, plan.target)).expanduser().resolve()
            check_destination(out, [located.path, *settings.samples, *settings.rules, *settings.custom_ops])
            if self._reuse and (current := _already_there(out, plan)):
                progress(f"{plan.name} for {plan.target} is up to date")
                return current
            built = self.scratch() / "build"
            if like is None and self.cache.get(plan.key(), built):
                progress(f"{plan.name} for {plan.target} comes from the cache")
                manifest = Build.open(built).manifest
            else:
                if not self.cache.has(plan.key("import")):
                    sources.warm(located)
                resolved.backend.warm(resolved.options)
                from edgedeploy.pipeline.assemble import assemble
                from edgedeploy.pipeline.conversion import Conversion

                built.mkdir()
                manifest = assemble(Conversion(self, resolved, located, plan), built, like)
                if self._reuse and like is None:
                    self.cache.put(plan.key(), built)
            publish(built, out, cached=self._reuse)
            return Build(out, manifest)


def _already_there(out: Path, plan: Plan) -> Build | None:
    manifest = out / "manifest.json"
    if not manifest.is_file() or plan.key().encode() not in manifest.read_bytes():
        return None
    with contextlib.suppress(UsageError):
        return Build.open(out)
    return None
