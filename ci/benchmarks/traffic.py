"""What recording costs the traffic."""

import hashlib
import http.client
import json
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median

from harness import CI, TOOLS, Home, free_port
from peers import (
    MIB,
    Figure,
    alternate,
    claude_tap,
    mitmdump,
    nginx_proxy,
    origin,
    previous_release,
    ratio,
    require_whole,
    size_of,
    wrk,
)


def through_peer(home: Home, peer: AbstractContextManager[int], connections: int, key: str) -> float:
    with peer as port:
        return float(wrk(home, port, connections, script="client.lua")[key])


def through_tapstone(home: Home, upstream: int, connections: int, key: str, *flags: str) -> float:
    serve = home.serve(f":{upstream}", *flags)
    result = wrk(home, serve.port, connections, script="client.lua")
    serve.stop()
    require_whole(home, result["count"])
    return float(result[key])


def fidelity(home: Home) -> Iterator[Figure]:
    upstream = free_port()

    def passed(name: str, port: int) -> Figure:
        flags = f"--mode reverse --proxy 127.0.0.1:{port} --origin-port {upstream} --patience 3 --json".split()
        report = json.loads(home.run(sys.executable, CI / "wirecheck.py", *flags, code=None).stdout)
        failed = [case["case"] for case in report["cases"] if not case["passed"]]
        return Figure(f"wirecheck: {name}", report["passed"], f"of {len(report['cases'])}; failed: {failed}")

    serve = home.serve(f":{upstream}", "--quiet")
    yield passed("tapstone", serve.port)
    serve.stop()
    closest = "--set stream_large_bodies=1 --set keep_host_header"
    for name, settings in [("mitmdump", ""), ("mitmdump, streaming", closest)]:
        with mitmdump(home, upstream, *settings.split()) as port:
            yield passed(name, port)


def children_micros() -> float:
    """The processor time of all the children that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e6


def rate(home: Home) -> Iterator[Figure]:
    costs: dict[str, list[float]] = defaultdict(list)

    def through_nginx(upstream: int) -> float:
        with nginx_proxy(home, upstream) as port:
            result = wrk(home, port, 32, script="client.lua")
            before = children_micros()
        costs["nginx"].append((children_micros() - before) / result["count"])
        return float(result["rate"])

    def ours(name: str, home: Home, upstream: int) -> float:
        serve = home.serve(f":{upstream}")
        result = wrk(home, serve.port, 32, script="client.lua")
        before = children_micros()
        serve.stop()
        costs[name].append((children_micros() - before) / result["count"])
        # Sealing yields to the traffic, so much of it is still to be done.
        home("compact")
        costs[f"{name}, sealed"].append((children_micros() - before) / result["count"])
        require_whole(home, result["count"])
        return float(result["rate"])

    with origin(home) as upstream:
        results = alternate(
            {
                "nginx": lambda: through_nginx(upstream),
                "default": lambda: ours("default", home, upstream),
                "previous": lambda: ours("previous", previous_release(home), upstream),
                "claude-tap": lambda: through_peer(home, claude_tap(home, upstream), 32, "rate"),
                "mitmdump": lambda: through_peer(home, mitmdump(home, upstream), 32, "rate"),
                "closed": lambda: through_tapstone(home, upstream, 32, "rate", "--policy", "fail-closed"),
            }
        )
    yield Figure("32 connections: rate / nginx's", *ratio(results, "default", "nginx", "a second"), at_least=0.6)
    yield Figure("32 connections: rate / 5c4f7c9's", *ratio(results, "default", "previous", "a second"))
    yield Figure("32 connections: rate / claude-tap's", *ratio(results, "default", "claude-tap", "a second"))
    yield Figure("32 connections: rate / mitmdump's", *ratio(results, "default", "mitmdump", "a second"), at_least=25)
    yield Figure("32 connections: processor time / nginx's", *ratio(costs, "default", "nginx", "us"), at_most=3)
    yield Figure("the same, once all is sealed", *ratio(costs, "default, sealed", "nginx", "us"))
    sealed = ratio(costs, "default, sealed", "previous, sealed", "us")
    yield Figure("processor time once sealed / 5c4f7c9's", *sealed, at_most=0.5)
    yield Figure("fail-closed: rate / mitmdump's", *ratio(results, "closed", "mitmdump", "a second"), at_least=3)


def latency(home: Home) -> Iterator[Figure]:
    with origin(home) as upstream:
        results = alternate(
            {
                "nginx": lambda: through_peer(home, nginx_proxy(home, upstream), 1, "median"),
                "ours": lambda: through_tapstone(home, upstream, 1, "median"),
            }
        )
    yield Figure("1 connection: median latency / nginx's", *ratio(results, "ours", "nginx", "us"), at_most=1.25)


def streams(home: Home) -> Iterator[Figure]:
    upstream, peaks = free_port(), []

    def delay(port: int) -> float:
        program = Path(home.binary).parent / "examples/streams"
        return float(json.loads(home.run(program, upstream, port, 1000, 400).stdout)["p99"])

    def through_nginx() -> float:
        with nginx_proxy(home, upstream) as port:
            return delay(port)

    def ours() -> float:
        serve = home.serve(f":{upstream}")
        p99 = delay(serve.port)
        home.ended(1000)
        peaks.append(serve.peak_memory() / MIB)
        serve.stop()
        require_whole(home, 1000)
        return p99

    results = alternate({"nginx": through_nginx, "ours": ours, "direct": lambda: delay(upstream)})
    value, basis = ratio(results, "ours", "nginx", "us")
    yield Figure(
        "1,000 streams: p99 delay / nginx's", value, f"{basis}; direct {median(results['direct'])}", at_most=1.25
    )
    yield Figure("1,000 streams: peak MiB", max(peaks), "the highest round", at_most=128)


def ollama(home: Home) -> Iterator[Figure]:
    port, speeds = free_port(), dict[int, list[float]]()
    subprocess.run([CI / "real-ollama.sh", "start", TOOLS / "ollama", str(port)], check=True, capture_output=True)

    def first_token(port: int) -> float:
        options = {"temperature": 0, "num_predict": 64}
        request = {"model": "smol", "prompt": "Count: 1, 2, 3, 4, 5,", "raw": True, "options": options}
        connection, began = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
        connection.request("POST", "/api/generate", json.dumps(request))
        times = [time.perf_counter() for _ in connection.getresponse()]
        speeds.setdefault(port, []).append((len(times) - 1) / (times[-1] - times[0]))
        return (times[0] - began) * 1000

    try:
        serve = home.serve(f":{port}", "--quiet")
        waits = alternate({"direct": lambda: first_token(port), "ours": lambda: first_token(serve.port)}, 20)
    finally:
        subprocess.run([CI / "real-ollama.sh", "stop", TOOLS / "ollama"], check=True, capture_output=True)
    serve.stop()
    require_whole(home, 20)
    for name, unit, results in [
        ("first token", "ms", waits),
        ("tokens/s", "a second", {"direct": speeds[port], "ours": speeds[serve.port]}),
    ]:
        value, basis = ratio(results, "ours", "direct", unit)
        noise = f"direct alone {min(results['direct']):.1f} to {max(results['direct']):.1f}"
        yield Figure(f"Ollama: {name} / a direct call's", value, f"{basis}; {noise}")


def large(home: Home) -> Iterator[Figure]:
    names = [f"large-{n}" for n in range(4)]
    for name in names:
        (home.path / name).write_bytes(os.urandom(200 * MIB))
    os.sync()

    def directly() -> float:
        began = time.perf_counter()
        for name in names:
            with (home.path / name).open("rb", 0) as source, (home.path / f"{name}.copy").open("wb", 0) as copy:
                digest = hashlib.sha256()
                while block := source.read(MIB):
                    digest.update(block)
                    copy.write(block)
                os.fsync(copy.fileno())
        speed = 800 / (time.perf_counter() - began)
        for name in names:
            (home.path / f"{name}.copy").unlink()
        return speed

    def ours(upstream: int) -> float:
        serve, began = home.serve(f":{upstream}", "--quiet"), time.perf_counter()
        home.run("curl", "-sSf", *(word for name in names for word in ["-o", "/dev/null", f"{serve.url}/{name}"]))
        serve.stop()
        speed = 800 / (time.perf_counter() - began)
        assert size_of(home.ledger, but="cache") > 800 * MIB
        require_whole(home, 4)
        return speed

    with origin(home) as upstream:
        results = alternate({"directly": directly, "ours": lambda: ours(upstream)})
    yield Figure("200 MiB bodies: speed / hashing and writing", *ratio(results, "ours", "directly", "MiB/s"), 0.5)
