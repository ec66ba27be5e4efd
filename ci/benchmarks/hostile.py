"""The most memory and time that any command takes on bodies made to be costly, on both sides of each limit."""

import gzip
import http.client
import http.server
import json
import random
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
import zlib
from collections.abc import Callable, Iterator

from harness import Home
from peers import MIB, Figure

ASKED = b'{"model":"m","messages":[{"role":"user","content":"hi"}]}'
ANSWERED = b'{"message":{"content":"ok"},"done":true}'
COMMANDS = [
    "log",
    "show last",
    "show last --json",
    "show last --curl",
    "cat last response --wire",
    "search unheard",
    "diff last~1 last",
    "diff last~1 last --json",
    "check --max-calls 9",
    "erase last --dry-run",
    "erase --containing unheard --dry-run",
    "export --format jsonl --with-text out/rows",
    "export --format har out/har",
    "export --format html out/page",
    "export --format package out/package",
    "run --replay ledger -- true",
]

# Each takes the number of the exchange, so that two of them differ.
Body = Callable[[int], bytes]


def filled(start: bytes, unit: bytes, mebibytes: float, end: bytes) -> Body:
    return lambda n: start + unit.replace(b"#", b"%d" % n) * int(mebibytes * MIB / len(unit)) + end


def prose(start: bytes, mebibytes: int, end: bytes) -> Body:
    return lambda n: start + random.Random(n).randbytes(mebibytes * MIB // 2).hex().encode() + b"\\n" + end


def cases() -> Iterator[tuple[str, Body, Body]]:
    """A name, a request and an answer."""
    say, answer = b'{"model":"m","messages":[{"role":"user","content":"', b'{"done":true,"message":{"content":"'
    calls = b'{"done":true,"message":{"tool_calls":['
    both = {
        "text at the limit": (prose(say, 63, b'"}]}'), prose(answer, 63, b'"}}')),
        "text to be escaped": (filled(say, b"\x7f#", 63, b'"}]}'), filled(answer, b"\x7f#", 63, b'"}}')),
        "text that is not UTF-8": (filled(say, b"\xff#", 63, b'"}]}'), filled(answer, b"\xff#", 31, b'"}}')),
        "empty lines": (filled(say, b"\\n", 15, b'"}]}'), filled(answer, b"\\n", 63, b'"}}')),
        "past the limit": (filled(say, b"a#", 250, b'"}]}'), filled(answer, b"a#", 250, b'"}}')),
        "objects at the limit": (
            filled(b'{"model":"m","tools":[', b'{"a":#},', 1.05, b"0]}"),
            filled(calls + b'{"function":{"arguments":[', b'{"a":#},', 1.05, b"0]}}]}}"),
        ),
        "objects past the limit": (
            filled(b'{"model":"m","tools":[', b'{"a":#},', 15, b"0]}"),
            filled(calls, b'{"function":{"name":"#"}},', 78, b"{}]}}"),
        ),
        "empty images": (
            filled(b'{"model":"m","messages":[{"images":[', b'"",', 5.8, b'"#"]}]}'),
            filled(b'{"done":true,"message":{"images":[', b'"",', 5.8, b'"#"]}}'),
        ),
        "numbers": (filled(b'{"model":"m","messages":[', b"#,", 3.9, b"0]}"), filled(calls, b"#,", 3.9, b"0]}}")),
    }
    for name, (request, response) in both.items():
        yield f"request of {name}", request, lambda _: ANSWERED
        yield f"answer of {name}", lambda _: ASKED, response
    yield "stream of images", lambda _: ASKED, filled(b"", b'{"done":false,"image":["#","","","",""]}\n', 63, b"")
    one_call = calls + b'{"function":{"arguments":{"a":#}}}]}}\n'
    yield "stream of tool calls", lambda _: ASKED, filled(b"", one_call, 63, b"")


def record_calls(home: Home, request: Body, response: Body) -> None:
    answers = [gzip.compress(response(n), 1) for n in range(2)]

    class Origin(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + answers.pop())

    with http.server.HTTPServer(("127.0.0.1", 0), Origin) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        serve = home.serve(f":{server.server_port}", "--quiet", "--policy", "fail-closed")
        for n in range(2):
            connection = http.client.HTTPConnection("127.0.0.1", serve.port)
            connection.request("POST", "/api/chat", gzip.compress(request(n), 1), {"Content-Encoding": "gzip"})
            connection.getresponse().read()
        serve.stop()
        server.shutdown()


def record_sockets(home: Home) -> None:
    """Two WebSockets, each with twelve compressed messages of 63 MiB."""
    packer = zlib.compressobj(wbits=-15)
    packed = (packer.compress(b"a" * 63 * MIB) + packer.flush(zlib.Z_FULL_FLUSH))[:-4]
    upgrade = b"Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        serve = home.serve(f":{server.getsockname()[1]}", "--quiet", "--policy", "fail-closed")
        for _ in range(2):
            with socket.create_connection(("127.0.0.1", serve.port)) as client:
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n" + upgrade)
                with server.accept()[0] as far:
                    far.recv(999)
                    far.sendall(b"HTTP/1.1 101 OK\r\n" + upgrade)
                    far.sendall((b"\xc1\x7f" + len(packed).to_bytes(8) + packed) * 12)
                client.makefile("rb").read()
        serve.stop()


def cost(home: Home, words: str) -> tuple[float, float]:
    """Peak memory in MiB, and seconds. The command may refuse, but must not crash."""
    # GNU time is small, whereas a child of this process would inherit its peak.
    report = home.path / "cost"
    command = ["/usr/bin/time", "-qo", str(report), "-f", "%M %e", home.binary, *words.split()]
    quiet = subprocess.DEVNULL
    done = subprocess.run(command, cwd=home.path, env=home.environment, stdin=quiet, stdout=quiet, stderr=quiet)
    assert done.returncode in (0, 1), f"{words} gave {done.returncode}"
    kibibytes, seconds = report.read_text().split()
    return int(kibibytes) / 1024, float(seconds)


def viewer_cost(home: Home) -> tuple[float, float]:
    viewer = home.spawn(home.binary, "ui")
    link = viewer.wait_for(r"(http://\S+)\n")[1]
    seq = json.loads(home("log", "--json").stdout.splitlines()[-1])["seq"]
    began = time.monotonic()
    for question in ["exchange", "body", "bytes"]:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{link}{question}?seq={seq}") as answer:
            answer.read()
    result = viewer.peak_memory() / MIB, time.monotonic() - began
    viewer.stop()
    return result


def hostile(home: Home) -> Iterator[Figure]:
    def measure(name: str) -> Figure:
        costs = {words: cost(home, words) for words in COMMANDS} | {"ui": viewer_cost(home)}
        largest = max(costs, key=lambda words: costs[words][0])
        slowest = max(costs, key=lambda words: costs[words][1])
        shutil.rmtree(home.ledger)
        shutil.rmtree(home.path / "out")
        basis = f"`{largest}`; the slowest is `{slowest}`, {costs[slowest][1]:.1f} s"
        return Figure(f"MiB: {name}", costs[largest][0], basis, at_most=512)

    for name, request, response in cases():
        record_calls(home, request, response)
        yield measure(name)
    record_sockets(home)
    yield measure("WebSocket of large messages")
