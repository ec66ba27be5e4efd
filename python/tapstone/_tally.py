"""What happened to the recordings in one process, or in all the workers of a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

MOST_NAMED = 50


@dataclass
class Tally:
    replayed: int = 0
    unchanged: int = 0
    missed: int = 0
    recorded: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    #: The files of tests that are gone, which another test has used.
    borrowed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: Misses and failures that no test could be failed for.
    problems: list[str] = field(default_factory=list)
    #: The files of tests that passed without them, and of tests that are gone.
    unused: list[str] = field(default_factory=list)
    #: The files that belong to no one test. One worker may use what another does not.
    shared_used: list[str] = field(default_factory=list)
    shared_unused: list[str] = field(default_factory=list)
    #: Tests and files that were deselected, skipped or failed, and might have used those.
    left_out: int = 0

    def add(self, other: dict[str, Any]) -> None:
        for name in (member.name for member in fields(self) if member.name in other):
            total = getattr(self, name)
            total += other[name]
            setattr(self, name, total)

    def all_unused(self, is_whole_suite: bool) -> list[str]:
        shared = set(self.shared_unused) - set(self.shared_used) if is_whole_suite and not self.left_out else set()
        return sorted(shared.union(self.unused).difference(self.borrowed))

    def lines(self, unused: list[str], were_dropped: bool) -> Iterator[str]:
        fate = "dropped" if were_dropped else "unused"
        recorded = sorted(set(self.recorded))
        yield from dict.fromkeys(self.warnings)
        for what, paths in [("moved", sorted(self.moved)), ("recorded", recorded), (fate, unused)]:
            yield from (f"{what} {path}" for path in paths[:MOST_NAMED])
            if len(paths) > MOST_NAMED:
                yield f"{what} {len(paths) - MOST_NAMED} more"
        yield from (f"FAILED: {problem}" for problem in dict.fromkeys(self.problems))
        unchanged = f" and {self.unchanged} unchanged" if self.unchanged else ""
        answers = f"{self.replayed} answer{'' if self.replayed == 1 else 's'}"
        yield f"replayed {answers}; {len(recorded)} recorded{unchanged}, {self.missed} missed, {len(unused)} {fate}"
