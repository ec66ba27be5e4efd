"""Ten agents at once, each of which resends its whole history with every turn."""

import contextlib
import http.client
import http.server
import json
import random
import shutil
import threading
import time
from collections.abc import Iterator

from harness import Home
from ledgers import measure, took
from peers import MIB, WORDS, Figure, alternate, ratio, size_of

SESSIONS = 10
TURNS = 300
TURNS_A_SECOND = 20
FIRST_BYTES = 400_000
BYTES_A_TURN = 12_000


class Model(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": prose(random.Random(request[-200:]), 600)}
        answer = json.dumps({"model": "m", "message": message, "done": True}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer))


def prose(rng: random.Random, size: int) -> str:
    return " ".join(rng.choices(WORDS, k=size // 4))[:size]


def record(home: Home, upstream: int) -> tuple[int, int, int]:
    """The bytes on the wire, the most that were on the disk, and the recorder's peak memory."""
    rng = random.Random(1)
    serve = home.serve(f":{upstream}", "--quiet")
    connection = http.client.HTTPConnection("127.0.0.1", serve.port)
    histories = [json.dumps({"role": "system", "content": prose(rng, FIRST_BYTES)}) for _ in range(SESSIONS)]
    wire = most_on_disk = 0
    began = time.monotonic()
    for turn in range(SESSIONS * TURNS):
        time.sleep(max(0, began + turn / TURNS_A_SECOND - time.monotonic()))
        rare_word = " quetzalcoatl" if turn == SESSIONS * TURNS - 1 else ""
        session = turn % SESSIONS
        histories[session] += "," + json.dumps({"role": "user", "content": prose(rng, BYTES_A_TURN - 600) + rare_word})
        request = f'{{"model":"m","messages":[{histories[session]}],"stream":false}}'.encode()
        connection.request("POST", "/api/chat", request)
        answer = connection.getresponse().read()
        histories[session] += "," + json.dumps(json.loads(answer)["message"])
        wire += len(request) + len(answer)
        # A file may be sealed between the listing and the look at its size.
        with contextlib.suppress(FileNotFoundError):
            most_on_disk = max(most_on_disk, size_of(home.ledger))
    assert time.monotonic() - began < 1.05 * SESSIONS * TURNS / TURNS_A_SECOND, "the pace was not kept"
    memory = serve.peak_memory()
    serve.stop()
    return wire, most_on_disk, memory


def agents(home: Home) -> Iterator[Figure]:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        wire, most_on_disk, memory = record(home, server.server_port)
        server.shutdown()
    measure(home, home.binary, "compact")
    assert home.json("verify", "--complete")["exchange_count"] == SESSIONS * TURNS
    kept = size_of(home.ledger, but="cache")
    yield Figure("agents: wire / sealed ledger", wire / kept, f"{wire:,} and {kept:,} bytes", at_least=100)
    yield Figure("agents: most MiB on the disk", most_on_disk / MIB, "no gap", at_most=1024)
    yield Figure("agents: peak MiB of memory", memory / MIB, "", at_most=128)

    def first_search() -> float:
        shutil.rmtree(home.ledger / "cache")
        return took(home, home.binary, "search", "quetzalcoatl")

    results = alternate({"verify": lambda: took(home, home.binary, "verify"), "search": first_search}, 3)
    assert len(home.objects("search", "quetzalcoatl")) == 1
    yield Figure("agents: first search, with no index / verify", *ratio(results, "search", "verify", "ms"), at_most=2)
