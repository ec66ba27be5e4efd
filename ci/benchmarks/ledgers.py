"""What a ledger costs to keep, open, ask and verify."""

import http.client
import http.server
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path

from harness import CI, TOOLS, Home, installed
from peers import MIB, WORDS, Figure, alternate, origin, ratio, size_of


def record_chat(home: Home, turns: int, words: int = 260) -> tuple[list[dict[str, str]], int]:
    """An agent that resends its history, and its bytes on the wire. Answers stream a word at a time."""
    rng, wire = random.Random(1), 0

    class Model(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for word in [*rng.choices(WORDS, k=100), ""]:
                message = {"role": "assistant", "content": word and f" {word}"}
                token = {"model": "m", "created_at": datetime.now(UTC).isoformat(), "message": message}
                line = json.dumps(token | {"done": not word}, separators=(",", ":")).encode() + b"\n"
                self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
                time.sleep(0.0002)
            self.wfile.write(b"0\r\n\r\n")

    messages = []
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        serve = home.serve(f":{server.server_port}", "--quiet")
        connection = http.client.HTTPConnection("127.0.0.1", serve.port)
        for _ in range(turns):
            messages.append({"role": "user", "content": " ".join(rng.choices(WORDS, k=words))})
            request = json.dumps({"model": "m", "messages": messages})
            connection.request("POST", "/api/chat", request)
            lines = connection.getresponse().read().splitlines()
            answer = "".join(json.loads(line)["message"]["content"] for line in lines)
            messages.append({"role": "assistant", "content": answer})
            wire += len(request) + sum(map(len, lines))
        serve.stop()
        server.shutdown()
    home("compact")
    return messages, wire


def chat(home: Home) -> Iterator[Figure]:
    messages, wire = record_chat(home, 200)
    assert home.json("verify", "--complete")["exchange_count"] == 200
    assert len(home.objects("search", messages[0]["content"][:60])) == 200
    kept, index = size_of(home.ledger, but="cache"), size_of(home.ledger / "cache")
    text = sum(len(message["content"]) for message in messages)
    yield Figure("200-turn chat: wire / ledger", wire / kept, f"{wire:,} and {kept:,} bytes", at_least=30)
    yield Figure("200-turn chat: index / distinct text", index / text, f"{index:,} and {text:,} bytes", at_most=3)


def fill(home: Home, upstream: int, count: int) -> Path:
    """A sealed ledger of about `count` exchanges, with one rare word in the middle."""
    ledger = home.path / f"ledger-{count}"
    serve = home.serve(f":{upstream}", "--quiet", "--ledger", ledger, "--max-stall", "60s")
    for word in ["quetzalcoatl", "end"]:
        flags = f"-t1 -c32 -d1h --timeout 60s -s {CI}/benchmarks/chat.lua {serve.url} -- {count // 2}"
        load = home.spawn("wrk", *flags.split())
        while "enough" not in load.said():
            assert load.process.poll() is None, load.said()
            time.sleep(0.1)
        load.process.send_signal(signal.SIGINT)
        request = {"model": "bench", "messages": [{"role": "user", "content": word}]}
        home.run("curl", "-sSf", f"{serve.url}/api/chat", "-d", json.dumps(request))
    serve.stop()
    measure(home, home.binary, "compact", "--ledger", ledger)
    return ledger


def measure(home: Home, *words: object) -> tuple[float, float]:
    """Milliseconds, and peak MiB."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, words)), stdout=quiet, stderr=quiet, env=home.environment, cwd=home.path)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, words
    return (time.perf_counter() - began) * 1000, usage.ru_maxrss / 1024


def took(home: Home, *words: object) -> float:
    return measure(home, *words)[0]


def scale(home: Home) -> Iterator[Figure]:
    most = int(os.environ.get("TAPSTONE_BENCH_EXCHANGES", 1_000_000))
    with origin(home) as upstream:
        tiny, small, middle, big = (fill(home, upstream, count) for count in [1000, 10_000, most // 10, most])
    yield Figure("sealed bytes an exchange", size_of(big, but="cache") / most, "2 KB of bodies each")
    yield from verifying(home, middle, big)
    for name, words in [("log", ["log"]), ("search", ["search", "quetzalcoatl"])]:
        seconds = [took(home, home.binary, *words, "--ledger", ledger) / 1000 for ledger in (small, big)][1]
        basis = f"cache/ is {size_of(big / 'cache') // MIB} MiB"
        yield Figure(f"first {name} at {most:,}: seconds", seconds, basis, at_most=120 if name == "search" else None)
    rare = {ledger: home.json("search", "quetzalcoatl", "--ledger", ledger)["id"] for ledger in (small, big)}
    for name in ["log", "conversations", "show", "search"]:
        ask = {}
        for ledger in (small, big):
            arguments = {"show": [rare[ledger]], "search": ["quetzalcoatl"]}.get(name, [])
            ask[ledger.name] = partial(took, home, home.binary, name, *arguments, "--ledger", ledger)
        yield Figure(f"{name} at {most:,} / at 10,000", *ratio(alternate(ask, 15), big.name, small.name, "ms"), None, 2)
    yield from proving(home, small, big, rare[big])
    yield from idling(home, tiny, big)


def proving(home: Home, small: Path, big: Path, exchange: str) -> Iterator[Figure]:
    home.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    sign = [home.binary, "head", "--checkpoint", "--key", "key", "--ledger"]
    seconds = [took(home, *sign, ledger) / 1000 for ledger in (small, big)][1]
    yield Figure(f"first checkpoint of {big.name}: seconds", seconds, "with a current index")

    def next_checkpoint(ledger: Path) -> float:
        home("record", "--value", "new", "--ledger", ledger)
        return took(home, *sign, ledger)

    results = alternate({"small": partial(next_checkpoint, small), "big": partial(next_checkpoint, big)}, 15)
    yield Figure(f"next checkpoint of {big.name} / of 10,000", *ratio(results, "big", "small", "ms"), at_most=2)
    (home.path / "published").write_text(home.run(*sign, big).stdout)
    prove = [home.binary, "export", "--format", "proof", "--id", exchange, "--checkpoint", "published", "--ledger", big]
    times = [took(home, *prove, f"proof-{n}") for n in range(15)]
    home("verify", "proof-0", "--checkpoint", "published", "--signer", "key.pub", "--complete")
    yield Figure("proof: ms to make, the slowest of 15", max(times), f"the fastest took {min(times):.0f}", at_most=1000)
    yield Figure("proof: KB beside its content", size_of(home.path / "proof-0", but="content") / 1000, "", at_most=20)


def verifying(home: Home, middle: Path, big: Path) -> Iterator[Figure]:
    home.run("sh", "-c", f"zstdcat {middle}/events/* > all.jsonl")
    records = [home.json("verify", middle, "--complete")["record_count"]]
    results = alternate(
        {
            "provtrail": lambda: records[0] / took(home, TOOLS / "provtrail/bin/provtrail", "verify", "all.jsonl"),
            "ours": lambda: records[0] / took(home, home.binary, "verify", middle),
        },
        3,
    )
    (home.path / "all.jsonl").unlink()
    yield Figure("verify: records/s / provtrail's", *ratio(results, "ours", "provtrail", "thousand a second"), 5)
    milliseconds, memory = measure(home, home.binary, "verify", big, "--complete")
    slowdown = milliseconds / 10 / took(home, home.binary, "verify", middle)
    yield Figure("verify: time a record, at 10 times the size", slowdown, f"{milliseconds / 1000:.1f} s", at_most=1.25)
    yield Figure("verify: peak MiB", memory, big.name, at_most=128)
    shutil.rmtree(middle)


def idling(home: Home, tiny: Path, big: Path) -> Iterator[Figure]:
    def start_up(ledger: Path) -> float:
        return took(home, home.binary, "run", "--intercept", "none", "--ledger", ledger, "--", "true")

    results = alternate({"tiny": partial(start_up, tiny), "big": partial(start_up, big)}, 15)
    yield Figure(f"start and stop on {big.name} / on 1,000", *ratio(results, "big", "tiny", "ms"), at_most=1.25)
    serve = home.serve(":1", "--ledger", big)
    threads = Path(f"/proc/{serve.process.pid}/task")

    def busy() -> int:
        return sum(int(path.read_text().split()[0]) for path in threads.glob("*/schedstat"))

    time.sleep(1)
    before = busy()
    time.sleep(10)
    yield Figure("idle: ms of CPU in 10 s", (busy() - before) / 1e6, "", at_most=0)
    yield Figure("idle: peak MiB", serve.peak_memory() / MIB, "", at_most=20)
    serve.stop()


def add(home: Home) -> Iterator[Figure]:
    previous, lines = None, []
    for seq in range(1, 10_001):
        record = {"schema": "provtrail/v1", "seq": seq, "captured_at": "2026-01-01T00:00:00Z", "kind": "url"}
        record |= {"source_url": f"https://example.com/{seq}", "claim": " ".join(WORDS[:20]), "prev_hash": previous}
        previous = "sha256:" + sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
        lines.append(json.dumps(record | {"id": f"ev_{previous[7:23]}", "record_hash": previous}) + "\n")
    (home.path / "sources.jsonl").write_text("".join(lines))
    programs = {"provtrail": TOOLS / "provtrail/bin/provtrail", "ours": home.binary}
    adds = {name: partial(took, home, it, "add", "sources.jsonl", "--url", "u") for name, it in programs.items()}
    yield Figure(
        "add to 10,000 records: provtrail's time / ours", *ratio(alternate(adds, 15), "provtrail", "ours", "ms"), 5
    )


def viewer(home: Home) -> Iterator[Figure]:
    messages, _ = record_chat(home, 300, words=2500)
    with origin(home) as upstream:
        few, many = (fill(home, upstream, count) for count in [100, 100_000])
    for ledger in (few, many, home.ledger):
        measure(home, home.binary, "log", "--ledger", ledger)
    links = [home.spawn(home.binary, "ui", it).wait_for(r"http://\S+/\n")[0] for it in (few, many, home.ledger)]
    timed = home.run(installed("browser") / "bin/python", CI / "benchmarks/browser.py", *map(str.strip, links), 300)
    first_page, times = json.loads(timed.stdout)
    yield Figure("viewer: first page at 100,000 / at 100", *ratio(first_page, "many", "few", "ms"), at_most=1.25)
    yield Figure("viewer: ms a frame (p95), scrolling among 100,000", times["list frame"], "")
    size = f"{len(json.dumps(messages)) / 1e6:.1f} MB"
    yield Figure("viewer, 300 turns: ms to the first turns", times["first turns"], size, at_most=1000)
    yield Figure("viewer, 300 turns: ms to all of them", times["all turns"], size, at_most=1000)
    yield Figure("viewer, 300 turns: ms a frame (p95)", times["transcript frame"], "")
    measure(home, home.binary, "push", "file://store", "--ledger", many)
    for part in ["events", "packs", "parquet"]:
        yield Figure(f"pushed bytes an exchange: {part}", size_of(next(home.path.glob(f"store/*/{part}"))) / 1e5, "")
