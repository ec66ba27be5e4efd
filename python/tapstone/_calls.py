"""What the `tapstone_calls` fixture gives a test."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload


@dataclass(frozen=True)
class Call:
    """One request as the test made it, and the answer that it got."""

    method: str
    path: str
    query: dict[str, Any]
    #: The body: JSON, a form or multipart as a dict, and other text as a string.
    request: Any
    status: int
    #: This and the next three are empty unless it is a call to a model.
    model: str | None
    #: Each has a `role`, a `text` and `tool_calls`, whichever vendor's API it is.
    messages: list[dict[str, Any]]
    #: The answer, put together from its chunks.
    text: str | None
    #: Each has a `name` and `arguments`.
    tool_calls: list[dict[str, Any]]
    #: False if it has just been recorded.
    replayed: bool


class Calls(Sequence[Call]):
    """The test's calls so far. Each look at it sees those made since the last."""

    def __init__(self, fetch: Callable[[], list[dict[str, Any]]]) -> None:
        self._fetch = fetch

    def _now(self) -> list[Call]:
        return [Call(**members) for members in self._fetch()]

    @overload
    def __getitem__(self, index: int) -> Call: ...
    @overload
    def __getitem__(self, index: slice) -> list[Call]: ...
    def __getitem__(self, index: int | slice) -> Call | list[Call]:
        return self._now()[index]

    def __iter__(self) -> Iterator[Call]:
        return iter(self._now())

    def __len__(self) -> int:
        return len(self._now())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._now() == list(other)

    def __repr__(self) -> str:
        return repr(self._now())
