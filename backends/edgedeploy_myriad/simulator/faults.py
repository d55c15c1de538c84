"""Why a blob cannot be executed. A stage raises the end of a sentence, and the machine puts the stage before it."""


class StageFault(Exception):
    """The blob is damaged, or was compiled wrongly."""


class UnknownStage(StageFault):
    """The blob may be sound, but the simulator lacks one of its operations."""


class BadIndex(StageFault):
    """The inputs lead to an index out of range, and what a device does then is not known."""
