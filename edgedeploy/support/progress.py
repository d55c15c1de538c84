"""Progress messages. They go to the `edgedeploy` logger, which the CLI prints on stderr."""

import logging

logger = logging.getLogger("edgedeploy")


def progress(message: str) -> None:
    logger.info("%s", message)
