"""Imports a source and runs the result, and makes what several test processes share only once."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from edgedeploy import sources
from edgedeploy.custom import load_custom_ops
from edgedeploy.graph import Builder, Graph
from edgedeploy.graph.core import placeholder
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.graph.runner import Runner
from edgedeploy.graph.trace import Tracer
from edgedeploy.recipe.schema import Source

ROOT = Path(__file__).resolve().parents[2]


def _names(table):
    """The keys of a table in tensorflow_ops.py, read without importing TensorFlow."""
    tree = ast.parse(Path(__file__).with_name("tensorflow_ops.py").read_text())
    (found,) = (node.value for node in tree.body if isinstance(node, ast.Assign) and node.targets[0].id == table)
    return [key.value for key in found.keys]


PORTABLE, TENSORFLOW_ONLY = _names("PORTABLE"), _names("TENSORFLOW_ONLY")


def made_once(tmp_path_factory, name, *arguments):
    """A folder that `python ARGUMENTS FOLDER` has filled."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            folder.mkdir(exist_ok=True)
            done = subprocess.run([sys.executable, *arguments, folder], cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
            (folder / "done").touch()
    return folder


def sample(path):
    """The inputs and TensorFlow's own outputs."""
    arrays = np.load(f"{path}.npz")
    return [{key.partition(":")[2]: arrays[key] for key in arrays if key.startswith(side)} for side in ("in:", "out:")]


def locate(path, **source):
    return sources.locate(Source(path=str(path), **source))


def imported_graph(located, feeds, folder, request=None):
    request = request or sources.Request()
    imported = sources.import_model(located, request, folder)
    model, weights = read_model(folder / imported.model)
    inputs = {name: placeholder(name, port.dtype, feeds[name].shape) for name, port in declared_inputs(model).items()}
    tracer = Tracer(Builder(), custom=load_custom_ops(request.custom_ops))
    return Graph(
        inputs, dict(zip(imported.outputs, tracer.model(model, inputs, imported.outputs, weights), strict=True))
    )


def run_imported(located, feeds, folder, request=None):
    return Runner(imported_graph(located, feeds, folder, request))(feeds)


def run_reference(located, feeds, request=None):
    return sources.reference_outputs(located, request or sources.Request(), [feeds]).outputs[0]
