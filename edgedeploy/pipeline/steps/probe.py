"""The samples, which several steps read, and what the model gives for a few of them."""

from __future__ import annotations

from edgedeploy.contracts.manifest import frame_size
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner
from edgedeploy.pipeline.steps.ports import source_inputs
from edgedeploy.pipeline.steps.values import Context, Model
from edgedeploy.recognition.metadata import ProbeOutputs
from edgedeploy.samples.load import Samples, load_samples
from edgedeploy.samples.state import with_state
from edgedeploy.samples.trials import with_trials
from edgedeploy.support.errors import ModelError
from edgedeploy.support.journal import Journal

PROBED_SAMPLES = 4


def samples_for(context: Context, model: Model) -> tuple[Samples, Journal]:
    """They are read once for a Plan. Those of `check` are generated, since its sizes may be stand-ins."""

    def load() -> tuple[Samples, Journal]:
        settings, graph, journal = context.settings, model.normalised.graph, Journal()
        if context.plan.stand_in:
            settings = settings.model_copy(update={"samples": ()})
        inputs = {name: value for name, value in graph.inputs.items() if name not in model.state}
        samples = load_samples(settings, inputs, model.normalised.ranges, model.images, journal, graph)
        samples = with_state(samples, model.state, model.graph) if model.state else samples
        return samples if samples.real else with_trials(samples, model.graph, journal), journal

    return context.workspace.shared(f"samples {context.plan.key()}", load)


def probe(context: Context, model: Model) -> ProbeOutputs:
    def run() -> ProbeOutputs:
        usual = [index for index, each in enumerate(items) if not each.trial] if not samples.real else range(len(items))
        feeds = [items[index].feed for index in usual[:: -(-len(usual) // PROBED_SAMPLES)]]
        try:
            outputs = list(map(Runner(model.graph), feeds))
        except CannotRun as error:
            raise ModelError("no-reference", f"the source does not run: {error}", "check the input's size") from None
        return ProbeOutputs(model.graph, frame_size(source_inputs(model)), feeds, outputs)

    items = (samples := samples_for(context, model)[0]).items
    return context.workspace.shared(f"probe {context.plan.key()} {bool(model.kept)}", run)
