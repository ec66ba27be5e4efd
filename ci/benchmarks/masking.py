"""What the look for credentials costs on JSON that has none."""

import json
import random
import uuid
from collections.abc import Iterator
from typing import Any

from harness import Home
from peers import WORDS, Figure, alternate, nginx, ratio, require_whole, wrk
from traffic import children_micros


def item(rng: random.Random) -> dict[str, Any]:
    """A record as a REST API lists them, with the ids, links and names that make a search look closer."""

    def words(count: int, between: str = " ") -> str:
        return between.join(rng.choices(WORDS, k=count))

    return {
        "id": str(uuid.UUID(int=rng.getrandbits(128))),
        "number": "@",
        "key": f"PROJ-{rng.randrange(9999)}",
        "title": words(6),
        "description": words(30),
        "url": f"https://example.com/{words(2, '/')}/{rng.randrange(9999)}",
        "author": {"name": words(2), "type": "user", "is_admin": False},
        "commit": rng.randbytes(20).hex(),
        "labels": rng.choices(WORDS, k=2),
        "status_code": 200,
        "price": {"value": rng.randrange(9999), "currency": "EUR"},
        "created_at": f"2026-12-{rng.randrange(1, 29):02}T10:{rng.randrange(60):02}:00Z",
    }


def masking(home: Home) -> Iterator[Figure]:
    rng = random.Random(1)
    (home.path / "unmasked.toml").write_text('[[retention]]\nkeep = "content"\n')
    answer = json.dumps(item(rng) | {"number": "$request_id"})

    def cost(upstream: int, connections: int, *flags: str) -> float:
        serve = home.serve(f":{upstream}", "--quiet", "--policy", "fail-closed", *flags)
        count = int(wrk(home, serve.port, connections, seconds=3, script="json.lua")["count"])
        before = children_micros()
        serve.stop()
        home("compact")
        micros = (children_micros() - before) / count
        require_whole(home, count)
        return micros

    def compare(upstream: int, connections: int) -> dict[str, list[float]]:
        return alternate(
            {
                "masked": lambda: cost(upstream, connections),
                "kept": lambda: cost(upstream, connections, "--config", "unmasked.toml"),
            }
        )

    with nginx(home, f"client_max_body_size 0; server {{ LISTEN return 200 '{answer}'; }}") as upstream:
        for name, items, connections in [("1 KB", 2, 128), ("100 KB", 180, 16), ("4 MB", 7200, 2)]:
            body = {"items": [item(rng) for _ in range(items)], "nextPageToken": rng.randbytes(12).hex()}
            (home.path / "body.json").write_text(json.dumps(body, separators=(",", ":")))
            value, basis = ratio(compare(upstream, connections), "masked", "kept", "us")
            yield Figure(f"{name} of JSON: processor time / with no masking", value, basis, at_most=1.1)
