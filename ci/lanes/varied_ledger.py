"""A ledger with one of everything in it, and each kind of evidence that can be made from it."""

import gzip
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import CI, PATIENCE, Home, Running, eventually

TRAFFIC = CI.parent / "tests/traffic"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
# Each side sends one text frame and one close frame. The client's are masked, with a key of zeros.
CLIENT_FRAMES = b"\x81\x84\0\0\0\0ping" + b"\x88\x82\0\0\0\0\x03\xe8"
SERVER_FRAMES = b"\x81\x04pong" + b"\x88\x02\x03\xe8"
# A body of more than 8 MiB gets a file of its own.
LARGE_BODY = bytes(range(256)) * 36_000
# How many exchanges `record_traffic` makes.
TRAFFIC_EXCHANGES = 11


def recorded(name: str) -> tuple[bytes, bytes]:
    """Returns the head and the body of a message in tests/traffic."""
    head, _, body = (TRAFFIC / name).read_bytes().partition(b"\r\n\r\n")
    return head, body


class Origin(BaseHTTPRequestHandler):
    """Gives the answer that the request's X-Answer header names."""

    timeout = PATIENCE

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        match self.headers["X-Answer"]:
            case "gzip":
                self.answer(gzip.compress(recorded("chat.response")[1]), b"Content-Encoding: gzip")
            case "large":
                self.answer(LARGE_BODY, b"Content-Type: application/octet-stream")
            case "never":
                # This returns when the proxy dies.
                self.rfile.read(1)
            case name:
                self.wfile.write((TRAFFIC / f"{name}.response").read_bytes())

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE + b"\r\n")
        self.rfile.read(len(CLIENT_FRAMES))
        self.wfile.write(SERVER_FRAMES)

    def answer(self, body: bytes, header: bytes) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\n%b\r\nContent-Length: %d\r\n\r\n%b" % (header, len(body), body))


@contextmanager
def serving(home: Home, session: str) -> Iterator[Running]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Origin) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        try:
            yield home.serve(f"127.0.0.1:{origin.server_port}", "--policy", "fail-closed", "--session", session)
        finally:
            origin.shutdown()


def send(proxy: Running, path: str, body: bytes, answer: str) -> HTTPConnection:
    connection = HTTPConnection("127.0.0.1", proxy.port, timeout=PATIENCE)
    connection.request("POST", path, body, {"X-Answer": answer})
    return connection


def post(proxy: Running, path: str, body: bytes, answer: str) -> None:
    connection = send(proxy, path, body, answer)
    connection.getresponse().read()
    connection.close()


def call_model(proxy: Running, name: str, answer: str | None = None) -> None:
    """Repeats an exchange of tests/traffic."""
    head, body = recorded(f"{name}.request")
    post(proxy, head.split()[1].decode(), body, answer or name)


def talk_over_websocket(proxy: Running) -> None:
    with socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as client, client.makefile("rb") as answer:
        client.sendall(b"GET /socket HTTP/1.1\r\nHost: localhost\r\n" + UPGRADE + b"\r\n")
        while answer.readline().strip():
            pass
        client.sendall(CLIENT_FRAMES)
        assert answer.read() == SERVER_FRAMES


def record_traffic(home: Home) -> None:
    with serving(home, "calls") as proxy:
        for name in ["chat", "chat-stream", "chat-tool", "embed", "openai-chat-sse-usage", "anthropic-messages-sse"]:
            call_model(proxy, name)
        call_model(proxy, "chat", answer="gzip")
        call_model(proxy, "model-not-found")
        proxy.stop()
    with serving(home, "others") as proxy:
        talk_over_websocket(proxy)
        post(proxy, "/download", b"everything", "large")
        post(proxy, "/api/generate", b'{"model": "smol", "prompt": "My code is 4417-KESTREL."}', "generate")
        proxy.stop()


def record_killed_run(home: Home, session: str) -> None:
    with serving(home, session) as proxy:
        call_model(proxy, "generate-stream")
        waiting = send(proxy, "/api/chat", recorded("chat.request")[1], "never")
        eventually("the request is recorded", lambda: home.objects("log", "--session", session, "--outcome", "open"))
        proxy.process.kill()
        proxy.process.wait()
        waiting.close()


def hand_over(home: Home) -> None:
    for name in ["sender", "receiver"]:
        home.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name)
    home("export", "--format", "bundle", "--session", "calls", "bundle")
    home("export", "--format", "package", "--max-files", 200, "split")
    home("export", "--format", "package", "package")
    home("sign", "package", "--key", "sender")
    home.run("git", "init", "-q", "anchors")
    home.run("git", "-C", "anchors", "config", "user.name", "test")
    home.run("git", "-C", "anchors", "config", "user.email", "test@example.invalid")
    home("anchor", "package", "--git-repo", "anchors")

    first_call = home.objects("log", "--session", "calls")[0]["id"]
    home("export", "--format", "package", "--id", first_call, "call")
    home("redact", "call", "disclosure", "--source", "request", "--text", "smol")
    home(*"transfer send call outbox --from lab --to auditor --key sender".split())
    home(*"transfer receive outbox inbox --as auditor --signer sender.pub --key receiver --ledger theirs".split())


def write(home: Home) -> None:
    record_traffic(home)
    record_killed_run(home, "recovered")
    home("run", "--capture-stdio", "--session", "script", "--", "sh", "-c", "echo to stdout; echo to stderr >&2")
    home("record", "--value", "Reviewed and approved", "--actor", "qa")
    home("add", "--url", "https://example.com/report", "--content-text", "Sales rose.", "--claim", "Sales rose")
    home("erase", "--containing", "4417-KESTREL", "--yes")
    hand_over(home)
    home("finalize")
    home("compact")
    home("push", (home.path / "store").as_uri())
    (home.path / "head.txt").write_text(home("head").stdout)
    # Nothing writes after this run, so its marker and its plain files stay.
    record_killed_run(home, "interrupted")
    # The first search adds the text to the index.
    home("search", "smol")
