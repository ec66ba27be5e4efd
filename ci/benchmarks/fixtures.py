"""One suite, replayed by tapstone's pytest plugin and by pytest-recording."""

import http.server
import json
import random
import threading
import time
from collections.abc import Iterator

from harness import TOOLS, Home, install_plugin
from peers import WORDS, Figure, alternate, ratio

CALLS = 200
CHUNKS = 100
SUITE = f"""
import openai, pytest

@pytest.fixture(scope="session")
def client():
    return openai.OpenAI(api_key="none")

@pytest.mark.vcr
@pytest.mark.parametrize("n", range({CALLS}))
def test_stream(client, n):
    parts = client.chat.completions.create(model="m", messages=[dict(role="user", content=f"Story {{n}}")], stream=True)
    assert len([part.choices[0].delta.content for part in parts]) == {CHUNKS}
"""


class Model(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        words = random.Random(self.rfile.read(int(self.headers["Content-Length"]))).choices(WORDS, k=CHUNKS)
        common = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        events = [json.dumps(common | {"choices": [{"index": 0, "delta": {"content": f" {word}"}}]}) for word in words]
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for chunk in [*(f"data: {event}\n\n" for event in [*events, "[DONE]"]), ""]:
            self.wfile.write(f"{len(chunk):x}\r\n{chunk}\r\n".encode())


def replay(home: Home) -> Iterator[Figure]:
    plugin = install_plugin("vcr", home.path / "plugin")
    (home.path / "test_app.py").write_text(SUITE)
    (home.path / "pytest.ini").write_text("[pytest]\nmarkers = vcr\n")
    flags = {"tapstone": ["-p", "no:recording", "-o", "tapstone_recordings=recordings"], "vcr": ["-p", "no:tapstone"]}

    def seconds(name: str, *more: str) -> float:
        began = time.monotonic()
        variables = {"PYTHONPATH": plugin, "TAPSTONE_BINARY": home.binary, "OPENAI_BASE_URL": url, "CI": "true"}
        said = home.run(TOOLS / "vcr/bin/pytest", "-q", *flags[name], *more, code=0, **variables).stdout
        assert f"{CALLS} passed" in said
        return time.monotonic() - began

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seconds("tapstone", "--tapstone-record=missing")
        seconds("vcr", "--record-mode=once")
        server.shutdown()
    results = alternate({"tapstone": lambda: seconds("tapstone"), "vcr": lambda: seconds("vcr")})
    yield Figure(
        f"{CALLS} streamed calls replayed, x pytest-recording", *ratio(results, "tapstone", "vcr", "s"), at_most=1
    )
