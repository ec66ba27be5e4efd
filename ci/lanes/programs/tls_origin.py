"""An ASGI origin for hypercorn. /stream sends each piece only when /next asks, so a held piece hangs the test."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
wanted: asyncio.Queue[None] = asyncio.Queue()


async def app(scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Any]) -> None:
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
    headers = [(b"x-version", scope["http_version"].encode())]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if scope["path"] == "/next":
        wanted.put_nowait(None)
    elif scope["path"] == "/stream":
        for n in range(3):
            await send({"type": "http.response.body", "body": b"piece %d\n" % n, "more_body": True})
            await wanted.get()
    await send({"type": "http.response.body", "body": body})
