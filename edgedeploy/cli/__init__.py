"""The command line. Each command lives in a file of its own, which is imported only when it is needed."""

from __future__ import annotations

import gc
import io
import json
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from edgedeploy._version import __version__
from edgedeploy.support.errors import as_error
from edgedeploy.support.progress import logger

COMMANDS = (
    "build", "check", "predict", "run", "compare", "inspect", "init", "plan", "targets", "presets",
    "doctor", "devices", "flash", "bench", "package", "simulate", "serve", "plugin", "cache", "schema",
)  # fmt: skip


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"edgedeploy {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show tracebacks. Works after a command too.")] = False,
) -> None:
    """Verified TensorRT engines and Myriad X blobs from ONNX, PyTorch and TensorFlow models."""


def make_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_top)
    for name in names:
        module = import_module(f"edgedeploy.cli.{name}")
        if hasattr(module, "command"):
            app.command(name)(module.command)
        else:
            app.add_typer(module.app, name=name)
    return app


def _dispatch(arguments: list[str]) -> None:
    try:
        make_app(arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS)(arguments, "edgedeploy")
    except OSError:
        from edgedeploy.support.disk import disk_errors

        with disk_errors():
            raise


def main(argv: Sequence[str] | None = None, interrupted: Callable[[], bool] = bool) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    verbose = "--verbose" in arguments
    handler = logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if argv is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal has no letters for
        gc.set_threshold(100_000)  # imports and graphs make many objects, and little garbage
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin against the compiler's
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it reads every installed package's metadata
    try:
        _dispatch([argument for argument in arguments if argument != "--verbose"])
    except Exception as raised:
        if interrupted():
            raise
        error = as_error(raised)
        if verbose:
            traceback.print_exc()
        if "--json" in arguments:
            print(json.dumps({"error": error.as_json()}, indent=2))
        from edgedeploy.cli.common import say

        say(str(error), file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        logger.removeHandler(handler)
        if argv is None:
            gc.freeze()  # or the interpreter walks every object on its way out
