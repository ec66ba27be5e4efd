"""A server that gives whatever answer a test has written for it, and a recorder in front of it."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness import PATIENCE, Home, Running

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IN_CHUNKS = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"
# Bytes are sent, a number is seconds to sleep, an event is waited for, and None hangs up.
Step = bytes | float | threading.Event | None
Message = dict[str, Any]


def user(text: str, **more: object) -> Message:
    return {"role": "user", "content": text, **more}


def assistant(text: str, **more: object) -> Message:
    return {"role": "assistant", "content": text, **more}


def calling(name: str, **arguments: object) -> Message:
    return assistant("", tool_calls=[{"function": {"name": name, "arguments": arguments}}])


def whole(body: bytes, *fields: str, status: int = 200) -> list[Step]:
    head = "\r\n".join([f"HTTP/1.1 {status} -", *fields, f"Content-Length: {len(body)}"])
    return [head.encode() + b"\r\n\r\n" + body]


def token(text: str, **more: object) -> bytes:
    line = json.dumps({"model": "m", "message": assistant(text), "done": False, **more}).encode() + b"\n"
    return b"%x\r\n%b\r\n" % (len(line), line)


def last_token(text: str) -> bytes:
    return token(text, done=True) + b"0\r\n\r\n"


def link(running: Running) -> str:
    return running.wait_for(r"http://127\.0\.0\.1:\d+/\w{32}/")[0]


def handler_of(scripts: list[list[Step]]) -> Callable[..., BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        timeout = PATIENCE

        def do_GET(self) -> None:
            self.do_POST()

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            for step in scripts[int(self.headers["X-Script"])]:
                if isinstance(step, bytes):
                    self.wfile.write(step)
                elif isinstance(step, threading.Event):
                    step.wait(PATIENCE)
                elif step is None:
                    self.close_connection = True
                else:
                    time.sleep(step)

    return Handler


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Stage:
    def __init__(self, home: Home, *flags: str) -> None:
        self.home = home
        self.scripts: list[list[Step]] = []
        self.server = Server(("127.0.0.1", 0), handler_of(self.scripts))
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        self.record(*flags)

    def record(self, *flags: str) -> None:
        self.recorder = self.home.serve(f"127.0.0.1:{self.server.server_port}", "--quiet", *flags)
        self.connection = self.connect()

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.recorder.port, timeout=PATIENCE)

    def view(self, *words: object) -> str:
        return link(self.home.spawn(self.home.binary, "ui", *words))

    def save(self, *filters: object) -> str:
        self.home("export", "--format", "html", *filters, "page.html")
        return (self.home.path / "page.html").as_uri()

    def send(self, over: HTTPConnection, path: str, body: bytes, steps: Iterable[Step], **fields: str) -> None:
        self.scripts.append(list(steps))
        named = {name.replace("_", "-"): value for name, value in fields.items()}
        over.request("POST", path, body, {"X-Script": str(len(self.scripts) - 1), **named})

    def post(self, path: str, body: bytes, steps: Iterable[Step], **fields: str) -> None:
        self.send(self.connection, path, body, steps, **fields)
        self.connection.getresponse().read()

    def begin(self, question: str, *steps: Step, model: str = "m") -> HTTPConnection:
        """Starts a chat whose answer is streamed."""
        connection = self.connect()
        body = json.dumps({"model": model, "messages": [user(question)]}).encode()
        self.send(connection, "/api/chat", body, [IN_CHUNKS, *steps])
        return connection

    def chat(self, messages: str | list[Message], answer: str | Message = "Yes.", **more: object) -> list[Message]:
        """Returns the history with its answer."""
        sent = [user(messages)] if isinstance(messages, str) else messages
        said = assistant(answer) if isinstance(answer, str) else answer
        request = {"model": "m", "messages": sent, **more}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        reply = {"choices": [{"index": 0, "message": said, "finish_reason": "stop"}], "usage": usage}
        self.post("/v1/chat/completions", json.dumps(request).encode(), whole(json.dumps(reply).encode()))
        return [*sent, said]

    def close(self) -> None:
        self.server.shutdown()
        for step in (step for script in self.scripts for step in script):
            if isinstance(step, threading.Event):
                step.set()
        self.server.server_close()
