"""One target's stages, up to the lowered graph. Each is computed when it is first read."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy import sources
from edgedeploy.custom import load_custom_ops
from edgedeploy.errors import ModelError
from edgedeploy.folder import contract
from edgedeploy.folder.manifest import ImageContract, Port
from edgedeploy.graph import Axis, CustomOp, Graph, Tensors, Value
from edgedeploy.graph.kernels import CannotRun
from edgedeploy.graph.runner import Runner, suits_ort
from edgedeploy.hashing import value_hash
from edgedeploy.images.bake import bake_images
from edgedeploy.journal import Journal
from edgedeploy.lowering.capabilities import Capabilities
from edgedeploy.lowering.lower import Lowered, lower
from edgedeploy.normalise import names
from edgedeploy.normalise.normalise import Normalised, normalise
from edgedeploy.pipeline import reference
from edgedeploy.pipeline.plan import Plan, import_request
from edgedeploy.pipeline.reference import Expected
from edgedeploy.progress import progress
from edgedeploy.recipe.load import Resolved
from edgedeploy.recipe.schema import Range
from edgedeploy.rules.registry import Rule
from edgedeploy.rules.user import load_rules
from edgedeploy.samples import Samples, load_samples
from edgedeploy.verify.judge import DEFAULT_TOLERANCE, QUANTISED_TOLERANCE, Judge
from edgedeploy.verify.sets import find_sets

if TYPE_CHECKING:
    from edgedeploy.pipeline.session import Session


def import_source(
    session: Session, located: sources.Located, request: sources.Request, key: str
) -> tuple[sources.Imported, Path]:
    """What the import step found, and the ONNX file."""

    def make(folder: Path) -> None:
        imported = sources.import_model(located, request, folder)
        (folder / "imported.json").write_text(json.dumps(dataclasses.asdict(imported)))

    folder = session.scratch() / "import"
    if located.kind == "onnx":
        folder.mkdir()
        make(folder)
    else:
        session.cache.through(key, folder, make)
    imported = sources.Imported(**json.loads((folder / "imported.json").read_text()))
    return imported, folder / imported.model if imported.model else located.path


class Conversion:
    def __init__(self, session: Session, resolved: Resolved, located: sources.Located, plan: Plan) -> None:
        self.session = session
        self.resolved = resolved
        self.settings = resolved.settings
        self.located = located
        self.plan = plan
        self.journal = Journal()
        self.probe: int | None = None  # a size for open axes; `check` sets it to look past them

    @cached_property
    def capabilities(self) -> Capabilities:
        return self.resolved.backend.capabilities(self.resolved.options)

    @property
    def opset(self) -> int:
        return min(self.capabilities.opset, self.settings.opset or self.capabilities.opset)

    @cached_property
    def custom_ops(self) -> dict[str, CustomOp]:
        return load_custom_ops(self.settings.custom_ops)

    @cached_property
    def rules(self) -> list[Rule]:
        return load_rules(self.settings.rules)

    @cached_property
    def imported(self) -> tuple[sources.Imported, Path]:
        key = self.plan.key("import")
        result = self.session.shared(
            key, lambda: import_source(self.session, self.located, import_request(self.resolved), key)
        )
        for note in result[0].notes:
            self.journal.note(note)
        return result

    @cached_property
    def normalised(self) -> Normalised:
        imported, path = self.imported

        def make() -> tuple[Normalised, Journal]:
            progress(f"normalising {self.plan.name}")
            journal = Journal()
            model, weights = sources.read_model(path)
            outputs = imported.outputs if imported.model else import_request(self.resolved).outputs
            return normalise(model, weights, outputs, self.settings, self.custom_ops, journal, self.probe), journal

        shape_keys = self.settings.model_dump(include={"rename", "inputs", "batch"})
        result, journal = self.session.shared(value_hash([self.plan.key("import"), shape_keys, self.probe]), make)
        self.journal.extend(journal)
        return result

    @cached_property
    def baked(self) -> tuple[Graph, Mapping[str, ImageContract]]:
        """The normalised graph as `run` sees it, with images baked in, and their contracts."""
        graph = self.normalised.graph
        images = {
            names.match(name, graph.inputs) or name: e.image for name, e in self.settings.inputs.items() if e.image
        }
        return bake_images(graph, images, self.resolved.backend.frame, self.journal) if images else (graph, {})

    @property
    def graph(self) -> Graph:
        return self.baked[0]

    @cached_property
    def samples(self) -> Samples:
        model = self.normalised
        return load_samples(self.settings, model.graph.inputs, model.ranges, self.baked[1], self.journal, model.graph)

    @property
    def feeds(self) -> list[Tensors]:
        return [sample.feed for sample in self.samples.items]

    @cached_property
    def expected(self) -> Expected:
        """Verification replaces it where ONNX Runtime turns out to be the one that is wrong."""
        doubtful = self.located.kind == "onnx" and not all(map(suits_ort, self.normalised.stored.nodes))
        return self.reference(second_opinion=doubtful)

    def reference(self, *, second_opinion: bool) -> Expected:
        model = self.normalised

        def run(feeds: Sequence[Tensors]) -> Expected:
            has_custom = any(node.custom for node in model.stored.nodes)
            if self.located.kind == "onnx" and (model.mixed_opsets or has_custom):
                return _by_own_graph(model, feeds)
            return reference.renamed_outputs(
                model, self._by_source(reference.source_feeds(model, feeds), second_opinion)
            )

        feeds = [sample.source for sample in self.samples.items]
        return reference.row_by_row(model, feeds, run) if model.batch else run(feeds)

    def _by_source(self, feeds: Sequence[Tensors], second_opinion: bool) -> Expected:
        request = import_request(self.resolved)
        if self.located.kind == "onnx" and request.outputs:
            cut = tuple(self.normalised.source_names[name] for name in self.normalised.graph.outputs)
            request = dataclasses.replace(request, outputs=cut)

        def run() -> Expected:
            found = sources.reference_outputs(self.located, request, feeds, second_opinion=second_opinion)
            return Expected(found.runtime, found.outputs, found.notes)

        key = value_hash([self.plan.key("import"), reference.digest(feeds), second_opinion])
        if self.located.kind == "onnx":
            return self.session.shared(key, run)
        folder = self.session.scratch() / "reference"
        self.session.cache.through(key, folder, lambda into: run().save(into))
        return Expected.load(folder)

    def check_target(self) -> None:
        """Refuses what the recipe asks and the target cannot give."""
        name, precision = self.capabilities.name, self.settings.precision
        if reason := self.capabilities.refused_precisions.get(precision):
            hint = f"set targets.{self.resolved.backend.name}.precision to fp16"
            raise ModelError("unsupported-precision", f"{name} cannot run {precision}: {reason}", hint)
        ranged = [
            key for key, entry in self.settings.inputs.items() if any(_is_range(size) for size in entry.shape or ())
        ]
        if not self.capabilities.ranges and (ranged or _is_range(self.settings.batch)):
            section = f"targets.{self.resolved.backend.name}"
            what, key = (
                ("`batch`", "batch")
                if _is_range(self.settings.batch)
                else (f"input '{ranged[0]}'", f"inputs.{ranged[0]}.shape")
            )
            hint = f"choose one size for this target: set {section}.{key} in the recipe, or pass --set {key}=..."
            raise ModelError("dynamic-shape", f"{name} needs fixed shapes, but {what} has a range", hint)

    def lower(self, feeds: Sequence[Tensors] = ()) -> Lowered:
        return lower(self.graph, self.capabilities, self.opset, self.settings, self.rules, self.journal, feeds)

    @cached_property
    def lowered(self) -> Lowered:
        feeds = self.feeds
        progress(f"lowering {self.plan.name} for {self.capabilities.name}")
        return self.lower(feeds)

    def port(self, name: str, value: Value) -> Port:
        ranges = self.normalised.ranges
        shape: list[int | Range | None] = []
        for dim in value.known_dims or ():
            if isinstance(dim, Axis):
                sizes = ranges.get(dim.name.partition("~")[0])
                shape.append(sizes and Range(**{key: size * dim.factor for key, size in sizes.model_dump().items()}))
            else:
                shape.append(dim)
        symbols = {axis: str(dim) for axis, dim in enumerate(value.known_dims or ()) if isinstance(shape[axis], Range)}
        image = self.baked[1].get(name)
        return Port(name=name, dtype=value.dtype.name, shape=tuple(shape), symbols=symbols, image=image)

    def ports(self, values: Mapping[str, Value]) -> tuple[Port, ...]:
        return tuple(self.port(name, value) for name, value in values.items())

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """What `run` takes."""
        types = self.normalised.types
        return tuple(
            p if p.image else p.model_copy(update={"dtype": types[p.name].name}) for p in self.ports(self.graph.inputs)
        )

    def outputs(self, lengths: Mapping[str, Mapping[int, str]], aliases: Mapping[str, str]) -> tuple[Port, ...]:
        """What `run` gives, from a graph with these padded outputs and renamed tensors."""
        ports = []
        for port in self.ports(self.graph.outputs):
            padded = {axis: aliases.get(name, name) for axis, name in lengths.get(port.name, {}).items()}
            update: dict[str, object] = {
                "dtype": self.normalised.types[port.name].name,
                "tensor": aliases.get(port.name),
                "lengths": padded,
            }
            if self.graph.outputs[port.name].known_dims is None:
                update["shape"] = (None,) * self.expected.outputs[0][port.name].ndim
            ports.append(port.model_copy(update={**update, "image": None}))
        return tuple(ports)

    @cached_property
    def graph_inputs(self) -> tuple[Port, ...]:
        lowered = self.lowered
        used = {*lowered.device.inputs, *(lowered.host.inputs if lowered.host else ())}
        return self.ports({name: value for name, value in lowered.inputs.inputs.items() if name in used})

    @cached_property
    def prepared(self) -> list[Tensors]:
        """The samples as model.onnx and host.onnx take them."""
        return [contract.prepare(feed, self.graph_inputs) for feed in self.feeds]

    @cached_property
    def _finishing(self) -> tuple[Runner | None, tuple[Port, ...]]:
        lowered = self.lowered
        return Runner(lowered.host) if lowered.host else None, self.outputs(lowered.lengths, lowered.aliases)

    def finish(self, device_outputs: Sequence[Tensors]) -> list[Tensors]:
        """The source's outputs for each sample, from the device's."""
        host, ports = self._finishing
        tensors = [feed | outputs for feed, outputs in zip(self.prepared, device_outputs, strict=True)]
        return [contract.finish(each | host(each) if host else each, ports) for each in tensors]

    @property
    def is_quantised(self) -> bool:
        return self.imported[0].quantised or any("Quantize" in n.op or "QLinear" in n.op for n in self.graph.nodes)

    @cached_property
    def judge(self) -> Judge:
        settings = self.settings
        int8 = settings.precision == "int8"
        default = QUANTISED_TOLERANCE if int8 or self.imported[0].quantised else DEFAULT_TOLERANCE
        exact = settings.task is None and settings.tolerance is None
        by_task = int8 and settings.task is not None
        return Judge(settings.tolerance or default, find_sets(self.graph), settings.task, self.inputs, by_task, exact)


def _is_range(size: object) -> bool:
    return isinstance(size, Range) and size.min < size.max


def _by_own_graph(model: Normalised, feeds: Sequence[Tensors]) -> Expected:
    """No runtime loads a source that mixes opsets or holds custom operators."""
    how = "with its opsets repaired" if model.mixed_opsets else "with the custom operators' references"
    try:
        runner = Runner(model.stored)
        outputs = [{name: array.astype(model.types[name]) for name, array in runner(feed).items()} for feed in feeds]
    except CannotRun as error:
        raise ModelError("no-reference", f"the source does not run: {error}", "check the samples") from None
    return Expected(f"ONNX Runtime on the source {how}", outputs)
