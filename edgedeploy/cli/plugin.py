"""edgedeploy plugin"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from edgedeploy.cli.common import say

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Define custom operators.")

Ops = Annotated[list[str] | None, typer.Argument(metavar="[OP]...", help="Default: all in the library or the model.")]
Libraries = Annotated[list[Path] | None, typer.Option("--library", metavar="FILE.so", help="A TensorFlow op library.")]
Model = Annotated[Path | None, typer.Option("--model", metavar="FILE.onnx", help="A model with such a node.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write the files.")]


@app.command()
def new(ops: Ops = None, library: Libraries = None, out: Out = Path(), model: Model = None) -> None:
    """Write the outline of an op's definition from its TensorFlow registration, or from an ONNX node."""
    from edgedeploy.sources.scaffold import scaffold

    files = [str(path) for path in scaffold(ops or (), library or (), out, model)]
    for file in files:
        say(f"wrote {file}")
    say("Fill in shapes, reference, and a decomposition or a launcher. Then add to the recipe:")
    say(f"  custom_ops: {json.dumps(files)}")
