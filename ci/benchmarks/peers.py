"""The origin, the proxies and the load that the benchmarks share."""

import copy
import getpass
import json
import random
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from harness import CI, TOOLS, Home, Running, eventually, free_port, is_listening

MIB = 1 << 20
ROUNDS = 5
NGINX = shutil.which("nginx") or "/usr/sbin/nginx"
# English with its real word frequencies.
WORDS = re.findall("[A-Za-z]+", (CI.parent / "docs/guarantees.md").read_text() + (CI.parent / "README.md").read_text())


@dataclass
class Figure:
    name: str
    value: float
    basis: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        target = f">= {self.at_least}" if self.at_least else f"<= {self.at_most}" if self.at_most is not None else ""
        is_met = self.value >= (self.at_least or 0) and (self.at_most is None or self.value <= self.at_most)
        return f"{self.name:<52} {self.value:>8.2f}  {target:<8} {'' if is_met else 'MISSED':<6}  {self.basis}"


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Each goes first in turn, so that drift favours none."""
    names = list(contenders)
    results: dict[str, list[float]] = {name: [] for name in names}
    for n in range(rounds):
        for name in names[n % len(names) :] + names[: n % len(names)]:
            results[name].append(contenders[name]())
    return results


def ratio(results: dict[str, list[float]], ours: str, theirs: str, unit: str) -> tuple[float, str]:
    """The median of each round's ratio, and what it rests on."""
    ratios = [a / b for a, b in zip(results[ours], results[theirs], strict=True)]
    basis = f"{median(results[ours]):,.1f} and {median(results[theirs]):,.1f} {unit}"
    return median(ratios), f"{basis}; rounds {min(ratios):.2f} to {max(ratios):.2f}"


@contextmanager
def nginx(home: Home, http: str) -> Iterator[int]:
    port = free_port()
    folders = "".join(f"{kind}_temp_path temp;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    common = f"access_log off; keepalive_requests 100000000; sendfile on; {folders}"
    listen = f"listen 127.0.0.1:{port} backlog=4096;"
    top = f"user {getpass.getuser()}; daemon off; master_process off; pid {port}.pid;"
    top += "events { worker_connections 8192; }"
    (home.path / f"{port}.conf").write_text(f"{top} http {{ {common} {http.replace('LISTEN', listen)} }}")
    with started(home.spawn(NGINX, "-e", "stderr", "-p", home.path, "-c", f"{port}.conf"), port):
        yield port


@contextmanager
def started(running: Running, port: int) -> Iterator[None]:
    eventually("it listens", lambda: is_listening(port))
    yield
    running.process.terminate()
    running.process.wait()


@contextmanager
def origin(home: Home) -> Iterator[int]:
    """Distinct 1 KB chat answers, and the files in the home folder."""
    (home.path / "words").write_text(" ".join(WORDS))
    text = " ".join(random.Random(1).choices(WORDS, k=400))[:850]
    message = {"role": "assistant", "content": f"{text} $request_id"}
    answer = {"model": "bench", "message": message, "done": True, "prompt_eval_count": 250, "eval_count": 200}
    chat = f"location /api {{ default_type application/json; return 200 '{json.dumps(answer)}'; }}"
    usage = {"model": "bench", "usage": {"prompt_tokens": 250, "completion_tokens": 200}}
    whole = json.dumps(usage | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
    deltas = [{"delta": {"content": f"{text[n : n + 180]} $request_id"}} for n in (0, 180, 360)]
    events = [json.dumps({"choices": [it]}) for it in deltas]
    events += [json.dumps(usage | {"choices": [{"delta": {}, "finish_reason": "stop"}]}), "[DONE]"]
    stream = "".join(f"data: {event}\\n\\n" for event in events)
    chat += "location /v1 { if ($http_accept = text/event-stream) { rewrite ^ /stream last; } "
    chat += f"default_type application/json; return 200 '{whole}'; }}"
    chat += f"location /stream {{ default_type text/event-stream; return 200 '{stream}'; }}"
    with nginx(home, f"server {{ LISTEN root {home.path}; {chat} }}") as port:
        yield port


@contextmanager
def nginx_proxy(home: Home, upstream: int) -> Iterator[int]:
    pool = f"upstream origin {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 100000000; }}"
    relay = 'proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;'
    with nginx(home, f"{pool} server {{ LISTEN location / {{ {relay} }} }}") as port:
        yield port


@contextmanager
def mitmdump(home: Home, upstream: int, *settings: str) -> Iterator[int]:
    port = free_port()
    flags = f"-q --mode reverse:http://127.0.0.1:{upstream}@127.0.0.1:{port} -w flows".split()
    with started(home.spawn(TOOLS / "mitmproxy/bin/mitmdump", *flags, *settings), port):
        yield port


@contextmanager
def claude_tap(home: Home, upstream: int) -> Iterator[int]:
    port = free_port()
    flags = f"--tap-no-launch --tap-no-live --tap-no-open --tap-host 127.0.0.1 --tap-port {port}".split()
    target = f"http://127.0.0.1:{upstream}"
    with started(home.spawn(TOOLS / "claude-tap/bin/claude-tap", *flags, "--tap-target", target), port):
        yield port


def previous_release(home: Home) -> Home:
    """The same home, with the binary of commit 5c4f7c9."""
    previous = copy.copy(home)
    previous.binary = str(TOOLS / "previous/tapstone")
    return previous


def require_whole(home: Home, exchanges: int) -> None:
    """A round counts only if the ledger verifies, has no gap, and holds every exchange. Then it is removed."""
    assert home.json("verify", "--complete")["exchange_count"] >= exchanges
    shutil.rmtree(home.ledger)


def wrk(home: Home, port: int, connections: int, seconds: int = 4, script: str = "chat.lua") -> Any:
    flags = f"-t1 -c{connections} -d{seconds}s --timeout 10s -s {CI}/benchmarks/{script} http://127.0.0.1:{port}"
    result = json.loads(home.run("wrk", *flags.split()).stdout.splitlines()[-1])
    assert result["errors"] == 0, result
    return result


def size_of(folder: Path, but: str = "") -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.parent.name != but)
