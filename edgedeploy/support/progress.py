"""Progress messages. They go to the `edgedeploy` logger, which the CLI prints on stderr."""

import logging
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
QUIET_SECONDS = 5  # between two counts

logger = logging.getLogger("edgedeploy")


def progress(message: str) -> None:
    logger.info("%s", message)


def counted(items: Iterable[T], unit: str, total: int | None = None) -> Iterator[T]:
    """Tells now and then how many have come, and with a `total`, how long the rest will take."""
    started = last = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) >= last + QUIET_SECONDS:
            last, each = now, (now - started) / count
            if total and count <= total:
                progress(
                    f"  {count:,} of {total:,} {unit}, about {timedelta(seconds=round(each * (total - count)))} left"
                )
            else:
                progress(f"  {count:,} {unit}, {1 / each:.3g} a second")
