"""What a build did and what it wants the user to know."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rewrite:
    step: str  # a step of the Plan
    node: str  # the user's name for it
    op: str
    rule: str
    reason: str
    bound: float = 0.0  # the relative error that the rule may add in FP32; 0 for an exact one


@dataclass(frozen=True)
class Remarks:
    """A journal that is closed."""

    rewrites: tuple[Rewrite, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()


@dataclass
class Journal:
    rewrites: list[Rewrite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # those warnings that leave the build unproven

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def doubt(self, text: str) -> None:
        self.warn(text)
        if text not in self.doubts:
            self.doubts.append(text)

    def extend(self, other: Journal | Remarks) -> None:
        self.rewrites += other.rewrites
        for text in other.notes:
            self.note(text)
        for text in other.warnings:
            (self.doubt if text in other.doubts else self.warn)(text)

    def remarks(self) -> Remarks:
        return Remarks(tuple(dict.fromkeys(self.rewrites)), tuple(self.notes), tuple(self.warnings), tuple(self.doubts))


def largest_bound(rewrites: Iterable[Rewrite]) -> float:
    return max((each.bound for each in rewrites), default=0.0)
