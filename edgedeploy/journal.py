"""What a build did and what it wants the user to know."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rewrite:
    step: str  # a step of the Plan
    node: str  # the user's name for it
    op: str
    rule: str
    reason: str
    bound: float = 0.0  # the relative error that the rule may add in FP32; 0 for an exact one


@dataclass
class Journal:
    rewrites: list[Rewrite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def extend(self, other: Journal) -> None:
        self.rewrites += other.rewrites
        for text in other.notes:
            self.note(text)
        for text in other.warnings:
            self.warn(text)
