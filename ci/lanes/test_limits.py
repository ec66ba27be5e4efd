"""Inputs too large for the Rust tests, and a disk that is really full. Linux only."""

import hashlib
import http.client
import http.server
import os
import threading
import zlib
from pathlib import Path

import pytest

MIB = 1 << 20


class Origin(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        left = int(self.headers["Content-Length"])
        while left:
            left -= len(self.rfile.read(min(left, MIB)))
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.answer))
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(self.server.answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def origin():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Origin) as server:
        server.answer = b""
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def post(serve, path, body, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", serve.port, timeout=120)
    connection.request("POST", path, body, headers or {})
    response = connection.getresponse()
    return response.status, response.read()


def test_a_5_gib_upload_passes_in_under_64_mib(tapstone, origin):
    serve = tapstone.serve(f":{origin.server_port}", "--max-stall", "60s")
    block, digest = os.urandom(MIB), hashlib.sha256()
    blocks = (digest.update(block) or block for _ in range(5120))
    assert post(serve, "/upload", blocks, {"Content-Length": 5120 * MIB})[0] == 200
    (upload,) = tapstone.ended(1)
    assert (upload["outcome"], upload["request_body"]) == ("complete", f"sha256:{digest.hexdigest()}")
    print(f"peak: {serve.peak_memory() / MIB:.1f} MiB")
    assert serve.peak_memory() < 64 * MIB
    assert tapstone.json("show", "last")["events"][0]["facts"]["omitted"] == "too-large"


def test_a_gzip_bomb_passes_in_under_64_mib(tapstone, origin):
    packer = zlib.compressobj(9, wbits=31)
    start = packer.compress(b'{"model":"m","response":"') + packer.flush(zlib.Z_FULL_FLUSH)
    origin.answer = start + 4096 * (packer.compress(b"a" * MIB) + packer.flush(zlib.Z_FULL_FLUSH))
    serve = tapstone.serve(f":{origin.server_port}")
    assert post(serve, "/api/generate", b'{"model":"m"}') == (200, origin.answer)
    serve.wait_for("more than the limit of 256 MiB")
    print(f"peak: {serve.peak_memory() / MIB:.1f} MiB")
    assert serve.peak_memory() < 64 * MIB
    assert tapstone.ended(1)[0]["response_body"] == f"sha256:{hashlib.sha256(origin.answer).hexdigest()}"


@pytest.mark.parametrize("policy", ["fail-open", "fail-closed"])
def test_a_full_disk_and_then_space_again(tapstone, origin, policy):
    (tapstone.path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=16m none disk && echo mounted && exec sleep 600"
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    holder = tapstone.spawn("unshare", "--mount", *as_root, "sh", "-c", mount)
    holder.wait_for("mounted")
    disk = Path(f"/proc/{holder.process.pid}/cwd/disk")
    tapstone.environment["TAPSTONE_LEDGER"] = str(disk / "ledger")
    serve = tapstone.serve(f":{origin.server_port}", "--memory", "1MiB", "--policy", policy)
    tapstone.run("sh", "-c", f"cat /dev/zero > {disk}/ballast", code=1)

    statuses = {post(serve, f"/full/{n}", os.urandom(20_000))[0] for n in range(100)}
    assert statuses == ({200} if policy == "fail-open" else {503})
    serve.wait_for("No space left")
    (disk / "ballast").unlink()
    serve.wait_for("declared a gap")
    assert post(serve, "/after", b"") == (200, b"")
    serve.stop()

    log = tapstone.objects("log")
    gaps = [entry for entry in log if entry["type"] == "gap"]
    assert "disk-failing" in {gap["reason"] for gap in gaps}
    assert len(log) - len(gaps) + sum(gap["exchanges"] for gap in gaps) == 101
    assert log[-1]["url"].endswith("/after") and log[-1]["outcome"] == "complete"
    assert tapstone.json("verify")["dimensions"]["coverage"] == "PARTIAL"
    tapstone("verify", "--complete", code=1)
