"""What a ledger costs to keep, open, ask and verify."""

import http.client
import http.server
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import median

from harness import CI, TOOLS, Home, installed
from peers import MIB, WORDS, Figure, alternate, origin, previous_release, ratio, size_of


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


def index_costs(home: Home, ledger: Path) -> dict[str, float]:
    """The seconds of the first `log` and the first `search`, and the MiB of the index that they build."""
    first_log = took(home, home.binary, "log", "--ledger", ledger) / 1000
    first_search = took(home, home.binary, "search", "quetzalcoatl", "--ledger", ledger) / 1000
    return {"log": first_log, "index": first_log + first_search, "space": size_of(ledger / "cache") / MIB}


def previous_costs(home: Home, upstream: int, count: int) -> dict[str, float]:
    """What the index of 5c4f7c9 costs, and the seconds of its `verify`."""
    previous = previous_release(home)
    ledger = fill(previous, upstream, count)
    costs = {"verify": took(previous, previous.binary, "verify", ledger) / 1000} | index_costs(previous, ledger)
    shutil.rmtree(ledger)
    return costs


def scale(home: Home) -> Iterator[Figure]:
    most = int(os.environ.get("TAPSTONE_BENCH_EXCHANGES", 1_000_000))
    with origin(home) as upstream:
        previous = previous_costs(home, upstream, most)
        tiny, small, middle, big = (fill(home, upstream, count) for count in [1000, 10_000, most // 10, most])
        for ledger in (small, big):
            asked = ["curl", "-sSf", f"http://127.0.0.1:{upstream}/api/chat", "-d", '{"model":"bench"}']
            home("run", "--ledger", ledger, "--session", "today", "--", *asked)
    yield Figure("sealed bytes an exchange", size_of(big, but="cache") / most, "2 KB of bodies each")
    yield from verifying(home, middle, big, previous["verify"])
    _, ours = (index_costs(home, ledger) for ledger in (small, big))
    yield Figure(f"first log at {most:,}: seconds", ours["log"], "", at_most=2)
    for name, unit, times in [("index", "s", 8), ("space", "MiB", 4)]:
        basis = f"{previous[name]:.0f} and {ours[name]:.0f} {unit}"
        yield Figure(f"whole index at {most:,}: 5c4f7c9's {unit} / ours", previous[name] / ours[name], basis, times)
    rare = {ledger: home.json("search", "quetzalcoatl", "--ledger", ledger)["id"] for ledger in (small, big)}
    for name in ["log", "conversations", "show", "search"]:
        ask = {}
        for ledger in (small, big):
            arguments = {"show": [rare[ledger]], "search": ["quetzalcoatl"]}.get(name, [])
            ask[ledger.name] = partial(took, home, home.binary, name, *arguments, "--ledger", ledger)
        yield Figure(f"{name} at {most:,} / at 10,000", *ratio(alternate(ask, 15), big.name, small.name, "ms"), None, 2)
    yield from proving(home, small, big, rare[big])
    yield from idling(home, tiny, big)
    yield from small_jobs(home, small, big, rare)


def small_jobs(home: Home, small: Path, big: Path, rare: dict[Path, str]) -> Iterator[Figure]:
    """Each may take twice its time at 10,000 exchanges, or 0.2 s."""
    exports = itertools.count()

    def hook(ledger: Path) -> float:
        stop = f"echo '{json.dumps({'session_id': 'today'})}' | PROVTRAIL_LEDGER={ledger} {home.binary} hook stop"
        began = time.perf_counter()
        assert home.run("sh", "-c", stop).stdout == ""
        return (time.perf_counter() - began) * 1000

    def command(words: Callable[[Path], list[object]]) -> Callable[[Path], float]:
        return lambda ledger: took(home, home.binary, *words(ledger), "--ledger", ledger)

    push = command(lambda ledger: ["push", "file://store"])
    for ledger in (small, big):
        push(ledger)
    export = command(lambda ledger: ["export", "--format", "package", "--id", rare[ledger], f"one-{next(exports)}"])
    doomed = {}
    for ledger in (small, big):
        count = int(ledger.name.split("-")[1])
        doomed[ledger] = [home.json("show", f"last~{count * n // 6}", "--ledger", ledger)["id"] for n in range(1, 6)]
    erase = command(lambda ledger: ["erase", "--yes", doomed[ledger].pop()])

    def search_after_erasing(ledger: Path) -> float:
        home("search", "quetzalcoatl", "--ledger", ledger)
        home("erase", "--yes", rare[ledger], "--ledger", ledger)
        return took(home, home.binary, "search", "quetzalcoatl", "--ledger", ledger)

    jobs = [
        ("push of nothing", push, 5),
        ("check --session", command(lambda ledger: ["check", "--session", "today", "--min-calls", 1]), 5),
        ("Stop hook", hook, 5),
        ("export --id", export, 5),
        ("prune of nothing", command(lambda ledger: ["prune", "--older-than", "30d"]), 5),
        ("erase ID", erase, 5),
        ("first search after an erasure", search_after_erasing, 1),
    ]
    for name, job, rounds in jobs:
        results = alternate({"small": partial(job, small), "big": partial(job, big)}, rounds)
        allowed = max(200, 2 * median(results["small"]))
        basis = f"{median(results['small']):.0f} at 10,000"
        yield Figure(f"{name} on {big.name}: ms", median(results["big"]), basis, at_most=round(allowed))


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


def verifying(home: Home, middle: Path, big: Path, previous_seconds: float) -> Iterator[Figure]:
    milliseconds, memory = measure(home, home.binary, "verify", big, "--complete")
    slowdown = milliseconds / 10 / took(home, home.binary, "verify", middle)
    yield Figure("verify: time a record, at 10 times the size", slowdown, f"{milliseconds / 1000:.1f} s", at_most=1.25)
    yield Figure(
        "verify: 5c4f7c9's time / ours", previous_seconds * 1000 / milliseconds, f"{previous_seconds:.1f} s", 3
    )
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
