"""What the `tapstone_script` fixture gives a test."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

FILLER = "This answer is scripted, and no model wrote it."


class Script:
    """Answers for the test's next model calls, in order. A step that is not used fails the test.

    Each method takes `times`, the number of calls that it answers, or None for all the rest. With `path`, it answers
    the requests whose path contains that text.
    """

    def __init__(self, send: Callable[[dict[str, Any]], str | None]) -> None:
        self._send = send

    def fail(
        self,
        status: int,
        *,
        retry_after: float | None = None,
        message: str = "",
        times: int | None = 1,
        path: str | None = None,
    ) -> Script:
        """Answers with an error status, in the form of the API that was called."""
        return self._add(status=status, retry_after=retry_after, text=message, times=times, path=path)

    def answer(self, text: str, *, times: int | None = 1, path: str | None = None) -> Script:
        """Has the model say `text`."""
        return self._add(text=text, times=times, path=path)

    def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        text: str = "",
        times: int | None = 1,
        path: str | None = None,
    ) -> Script:
        """Has the model call a tool."""
        call = {"name": name, "arguments": dict(arguments or {})}
        return self._add(tool_calls=[call], text=text, times=times, path=path)

    def delay(self, seconds: float, text: str = FILLER, *, times: int | None = 1, path: str | None = None) -> Script:
        """Sends nothing for `seconds`, and then `text`."""
        return self._add(delay=seconds, text=text, times=times, path=path)

    def cut(self, after: int, text: str = FILLER, *, times: int | None = 1, path: str | None = None) -> Script:
        """Breaks the connection after that many words of a stream, or in the middle of any other answer."""
        return self._add(cut_after=after, text=text, times=times, path=path)

    def _add(self, **step: object) -> Script:
        if problem := self._send(step):
            raise ValueError(f"tapstone cannot script this: {problem}")
        return self
