"""The steps `legalise` and `split`."""

from __future__ import annotations

from edgedeploy.passes.handover import ParserHead
from edgedeploy.passes.legalise.obstacles import blockers, refusal
from edgedeploy.passes.lower import Lowered, place, rewrite_for
from edgedeploy.pipeline.steps.values import Context, Decoded, Legal, Placed
from edgedeploy.pipeline.targets.dialect import dialect_of
from edgedeploy.support.errors import ModelError
from edgedeploy.support.progress import progress


class HeadNotMade(ModelError):
    """The device cannot make the tensors that its parser reads."""


def legalise_model(context: Context, decoded: Decoded) -> Legal:
    dialect, keeps_rounding = dialect_of(context.recipe), "keep_rounding" in context.fallbacks
    progress(f"lowering {context.plan.name} for {dialect.capabilities.name}")
    if keeps_rounding:
        context.journal.note(
            "the source's results depend on its own rounding, so the build rounds too, which is slower"
        )
    try:
        rewritten = rewrite_for(
            dialect,
            decoded.graph,
            context.settings.nms,
            context.journal,
            may_split=context.settings.split,
            reshape=decoded.with_head,
            keeps_rounding=keeps_rounding,
            may_shortlist="no_shortlist" not in context.fallbacks,
        )
    except ModelError as error:
        if decoded.head:
            raise HeadNotMade(error.code, error.message, error.hint) from None
        raise
    return Legal(dialect, rewritten)


def _gives(lowered: Lowered, head: ParserHead) -> bool:
    given = lowered.device.outputs.keys()
    return not lowered.obstacles and (given == {*head.handed} if head.alone else given >= {*head.handed})


def split_model(context: Context, decoded: Decoded, legal: Legal) -> Placed:
    lowered = place(legal.dialect, legal.rewritten, context.journal, may_split=context.settings.split)
    if decoded.head and not _gives(lowered, decoded.head):
        raise HeadNotMade("unsupported-operator", f"the device cannot make {decoded.head.summary}", "remove auto")
    if lowered.obstacles and not context.plan.stand_in:  # `check` lists them all instead
        raise refusal(legal.dialect.capabilities.name, blockers(lowered.obstacles), lowered.no_split)
    return Placed(legal.dialect, lowered)
