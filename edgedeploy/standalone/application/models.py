"""An application's models, as app.json and each one's model.json describe them."""

import functools
import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Dict, List, Sequence

import numpy as np

from ..boxes import Tensors
from ..finishing import finish
from ..results import Entry, decoded, kinds, named_tensors, results_in_batch
from ..transform import Size, fit


def _read(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"), object_hook=lambda keys: SimpleNamespace(**keys))


class Model:
    def __init__(self, folder: Path, listed: Any) -> None:
        self.folder, self.name, self.crops = folder / listed.folder, listed.name, listed.crops
        self.about = _read(self.folder / "model.json")
        self._fit = functools.lru_cache(maxsize=16)(lambda size: fit(size, self.about.frame))
        self._tail: Any = None
        if self.about.tail_outputs:
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            import onnxruntime

            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # the work is light, and idle threads would spin
            self._tail = onnxruntime.InferenceSession(str(self.folder / "host.onnx"), options, ["CPUExecutionProvider"])

    def _on_host(self, tensors: Tensors) -> Tensors:
        about = self.about
        feed = {
            port.name: np.atleast_1d(tensors[port.graph_name]).astype(port.dtype, copy=False)
            for port in about.tail_inputs
        }
        return named_tensors(dict(zip([port.graph_name for port in about.tail_outputs], self._tail.run(None, feed))))

    def entries(self, outputs: Tensors, sizes: Sequence[Size], min_score: float, rows: int) -> List[Entry]:
        """What the device's outputs mean, in pictures of these sizes. They were the first of a batch of `rows`."""
        about = self.about
        found = decoded({**outputs, **finish(outputs, about.decoded, copy=False)}, self._on_host, min_score)
        fits = [self._fit(tuple(size)) for size in sizes]
        return [each.entry() for each in results_in_batch(about.task, found, fits, rows, min_score)]

    def entry(self, outputs: Tensors, size: Size, min_score: float) -> Entry:
        return self.entries(outputs, [size], min_score, 1)[0]


Models = Dict[str, Model]


def load_models(folder: Path) -> Models:
    """In the order that they run."""
    kinds()  # are imported now, or the first frame would wait for that
    return {each.name: Model(folder, each) for each in _read(folder / "app.json").models}
