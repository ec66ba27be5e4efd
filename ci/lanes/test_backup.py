"""A service on a small disk, and the manual's ways of getting a ledger back. Linux only."""

import contextlib
import http.client
import http.server
import os
import re
import shutil
import socket
import threading
import time
from pathlib import Path

import pytest
from harness import CI, eventually

MIB = 1 << 20
DISK_MIB = 24
BODY = 200_000
IS_LONG = "TAPSTONE_LONG_TESTS" in os.environ


class Origin(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def do_GET(self):
        self.connection.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            while self.connection.recv(65536):
                pass
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture
def origin():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Origin) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f":{server.server_port}"
        server.shutdown()


def post(serve, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", serve.port, timeout=60)
    connection.request("POST", path, body)
    assert connection.getresponse().status == 200
    connection.close()


def stored_bytes(tapstone):
    total = 0
    for path in Path(tapstone.environment["TAPSTONE_LEDGER"]).glob("[ep]*/*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def make_key(tapstone):
    tapstone.run("age-keygen", "-o", "key.txt")
    return tapstone.run("age-keygen", "-y", "key.txt").stdout.strip()


def test_many_times_the_disk_with_a_websocket_kills_and_an_encrypted_push(tapstone, origin):
    (tapstone.path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size={DISK_MIB}m none disk && echo mounted && exec sleep 900"
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    holder = tapstone.spawn("unshare", "--mount", *as_root, "sh", "-c", mount)
    holder.wait_for("mounted")
    tapstone.environment["TAPSTONE_LEDGER"] = f"/proc/{holder.process.pid}/cwd/disk/ledger"
    store = f"file://{tapstone.path}/store"
    flags = ["--keep-at-most", "12MB", "--push", store, "--push-every", "2s", "--encrypt-to", make_key(tapstone), "-q"]

    calls, peaks, near_kills = (20 if IS_LONG else 5) * DISK_MIB * MIB // BODY, [], set()
    lives = [range(calls // 8), range(calls // 8, calls // 4), range(calls // 4, calls)]
    for life in lives:
        serve = tapstone.serve(origin, *flags)
        with socket.create_connection(("127.0.0.1", serve.port)) as websocket:
            websocket.sendall(
                b"GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
            )
            assert b" 101 " in websocket.recv(1000)
            for n in life:
                post(serve, f"/{n}", os.urandom(BODY))
                websocket.sendall(b"\x82\xfe\x10\x00\0\0\0\0" + os.urandom(4096))
                time.sleep(0.04)
                # How fast a busy machine prunes is for a benchmark, so the client waits for it.
                eventually("there is room", lambda: stored_bytes(tapstone) < 14 * MIB)
                peaks.append(serve.peak_memory())
            if life is not lives[-1]:
                near_kills |= set(life[-25:])
                serve.process.kill()
                serve.process.wait()
    said = serve.stop()
    print(said[-2000:], f"peak memory: {peaks[calls // 2] / MIB:.0f} MiB half way, {peaks[-1] / MIB:.0f} at the end")
    # In a short run, the caches are still filling half way.
    assert not IS_LONG or peaks[-1] < 1.25 * peaks[calls // 2]

    (url,) = [f"{store}/{name}" for name in os.listdir(tapstone.path / "store")]
    tapstone("pull", url, "copy", "--identity", "key.txt")
    log = tapstone.objects("log", "--all", "--ledger", "copy")
    # A disk that is full for a moment is declared as a gap, even if memory held every call meanwhile.
    assert {row["reason"] for row in log if row["type"] == "gap" and row["exchanges"] != 0} == {"recorder-died"}
    whole = {row["url"].rsplit("/", 1)[1] for row in log if row.get("outcome") == "complete" and not row["erased"]}
    assert {n for n in range(calls) if str(n) not in whole} <= near_kills

    tapstone.environment["TAPSTONE_LEDGER"] = str(tapstone.ledger)
    tapstone("pull", "--restore", url, "--identity", "key.txt")
    tapstone.serve(origin, *flags).stop()
    assert tapstone.json("verify", url, "--identity", "key.txt")["head"] == tapstone.json("verify")["head"]


def test_the_manual_encrypts_restores_mends_and_decrypts_with_standard_tools(tapstone, origin):
    serve = tapstone.serve(origin)
    post(serve, "/", b"the plain words")
    serve.stop()
    page = (CI.parent / "docs/backup.md").read_text().replace("s3://evidence/prod", f"file://{tapstone.path}/store")
    path = f"{Path(tapstone.binary).parent}:{os.environ['PATH']}"
    encrypt, restore, mend, by_hand = re.findall("```sh\n(.*?)```", page, re.DOTALL)
    tapstone.run("sh", "-ec", encrypt, PATH=path)
    shutil.rmtree(tapstone.ledger)
    tapstone.run("sh", "-ec", restore, PATH=path)
    next((tapstone.ledger / "packs").iterdir()).unlink()
    tapstone.run("sh", "-ec", mend, PATH=path)
    assert tapstone("cat", "last", "request").stdout == "the plain words"

    shutil.copytree(next((tapstone.path / "store").iterdir()), tapstone.path / "copy")
    tapstone.run("sh", "-ec", by_hand)
    assert "the plain words" in tapstone.run("sh", "-ec", "zstd -dcf copy/packs/*").stdout
    tapstone("verify", "copy", "--complete")


def test_tar_backups_taken_while_recording_restore_or_say_what_is_missing(tapstone, origin):
    serve = tapstone.serve(origin, "-q", "--seal-at", "1MiB")
    stop = threading.Event()

    def traffic():
        while not stop.wait(0.005):
            post(serve, "/", os.urandom(5000))

    sender = threading.Thread(target=traffic)
    sender.start()
    eventually("traffic is recorded", lambda: tapstone.objects("log") or None)
    for n in range(12):
        tapstone.run("tar", "-cf", f"{n}.tar", "--exclude", "cache", "ledger", code=None)
        time.sleep(0.3)
    stop.set()
    sender.join()
    serve.stop()
    for n in range(12):
        copy = tapstone.path / f"restored-{n}"
        copy.mkdir()
        tapstone.run("tar", "-xf", f"{n}.tar", "-C", copy, "--strip-components", 1)
        before = tapstone("verify", copy, code=None)
        tapstone("run", "--ledger", copy, "--policy", "fail-closed", "--", "true")
        after = tapstone("verify", copy, code=None)
        assert after.returncode <= before.returncode, before.stdout + after.stdout
