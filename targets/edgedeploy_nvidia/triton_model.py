"""For Triton's Python backend. As model.json's `part` says, it fits pictures, or reads what the engine gives."""

import io
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Dict, List

import numpy as np
import triton_python_backend_utils as triton
from standalone.finishing import finish
from standalone.results import named_tensors, results_in_batch, results_of, without_masks
from standalone.transform import fit, frames_of

Tensors = Dict[str, Any]
Read = Callable[[str], Any]  # gives one of the request's inputs


def _as_json(results: List[Any]) -> Any:
    return np.array([json.dumps(without_masks(each.entry())).encode() for each in results], object)


def _given(about: Any, read: Read) -> Tensors:
    return {name: read(f"input {index}") for index, name in enumerate(about.reads)}


def _fit(about: Any, read: Read) -> Tensors:
    from PIL import Image, UnidentifiedImageError  # only now, so that a server with no Pillow still starts
    from standalone.pictures import as_shown

    files, frames, sizes = read("pictures"), [], []
    if not 1 <= len(files) <= about.batch_size:
        raise ValueError(f"the request has {len(files)} pictures; send from 1 to {about.batch_size}")
    for index, file in enumerate(files):
        try:
            picture = as_shown(io.BytesIO(file))
        except (OSError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            cause = "it is not an image in a known format" if isinstance(error, UnidentifiedImageError) else error
            raise ValueError(f"cannot read picture {index}: {cause}; send the bytes of a JPEG or PNG file") from None
        frames.append(frames_of(picture, about.frame))
        sizes.append((*picture.size, max(len(files), about.rows)))
    batch = np.concatenate(frames + frames[-1:] * (about.rows - len(frames)))
    return {"frames": batch.astype(about.graph_inputs[0].dtype), "sizes": np.array(sizes, np.int32)}


def _results(about: Any, read: Read) -> Tensors:
    sizes = read("sizes").tolist()
    fits = [fit((width, height), about.frame) for width, height, _ in sizes]
    return {"results": _as_json(results_in_batch(about.task, named_tensors(_given(about, read)), fits, sizes[0][2]))}


def _decode(about: Any, read: Read) -> Tensors:
    given = _given(about, read)
    arrays = [np.ascontiguousarray(np.atleast_1d(array)) for array in finish(given, about.outputs).values()]
    if about.task:
        whole_frame = fit((about.frame.width, about.frame.height), about.frame)
        arrays.append(_as_json(results_of(about.task, named_tensors(given), whole_frame)))
    return {f"output {index}": array for index, array in enumerate(arrays)}


class TritonPythonModel:
    def initialize(self, args: Dict[str, str]) -> None:
        text = Path(args["model_repository"], args["model_version"], "model.json").read_text("utf-8")
        self.about = json.loads(text, object_hook=lambda keys: SimpleNamespace(**keys))

    def execute(self, requests: List[Any]) -> List[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        work = {"fit": _fit, "results": _results, "decode": _decode}[self.about.part]
        try:
            outputs = work(self.about, lambda name: triton.get_input_tensor_by_name(request, name).as_numpy())
        except (ValueError, ImportError) as error:
            return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(error)))
        return triton.InferenceResponse(output_tensors=[triton.Tensor(*each) for each in outputs.items()])
