"""Where a source's Python has the trainer's own preprocessing, our frames must be its frames."""

from __future__ import annotations

import numpy as np
from PIL import Image

from edgedeploy.passes.normalise.names import match
from edgedeploy.pipeline.steps.values import Context, Model
from edgedeploy.samples.wanted import wanted_by
from edgedeploy.sources.pytorch.reader import trainers_frames
from edgedeploy.standalone.transform import arrange, fitted
from edgedeploy.support.errors import EdgeDeployError, UsageError
from edgedeploy.verify.frames import frame_error, trial_pictures


def check_preprocessing(context: Context, model: Model) -> None:
    """The recipe's own keys may differ on purpose, so only what `auto` assumed is refused."""
    if model.source.located.kind != "pytorch" or len(model.images) != 1:
        return
    ((name, frame),), inputs, journal = model.images.items(), context.settings.inputs, context.journal
    key = match(name, inputs) or name
    image = inputs[key].image
    assert image
    wanted, pictures = (
        wanted_by(name, model.normalised.graph.inputs[name], image),
        trial_pictures(frame.height, frame.width),
    )
    try:
        answer = trainers_frames(model.source.located, model.source.request, pictures, (frame.height, frame.width))
    except EdgeDeployError as error:
        journal.note(f"the trainer's own preprocessing does not run, so it was not compared: {error.message}")
        return
    if answer is None or wanted.layout != "nchw" or any(each.ndim != 3 or len(each) != 3 for each in answer[1]):
        return
    library, theirs = answer
    ours = (arrange(fitted(Image.fromarray(each), frame)[None], wanted.color, "nchw")[0] for each in pictures)
    pixels = (each * wanted.scale[0] + wanted.mean[0] for each in theirs)
    gap, bound = max(
        map(frame_error, (each.astype(np.float32) for each in ours), pixels), key=lambda each: each[0] / each[1]
    )
    difference = f"the frames differ from those of {library}'s own preprocessing by {gap:.2g} grey levels"
    if gap <= bound:
        journal.note(f"the frames are those of {library}'s own preprocessing, to {gap:.2g} grey levels")
    elif match(name, context.plan.written.written(context.plan.target).get("inputs", {})):
        journal.warn(f"{difference}; if that is not meant, remove inputs.{key}.image and add --auto")
    else:
        hint = f"say how it fits a picture, as in --set inputs.{key}.image.resize=stretch; docs/images.md has the keys"
        raise UsageError("auto-unknown", f"by what auto assumed, {difference}", hint)
