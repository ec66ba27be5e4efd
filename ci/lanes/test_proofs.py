"""Checkpoints and proofs, held against Go's sumdb packages, and signed with OpenSSH's keys and agent."""

import http.server
import itertools
import os
import random
import re
import shutil
import subprocess
import threading
import urllib.request

import pytest
from harness import CI, TOOLS, eventually, installed
from test_manual import blocks, shell


@pytest.fixture(scope="module")
def tlog(tmp_path_factory):
    """Go's own command has the two packages among its sources."""
    folder, go = tmp_path_factory.mktemp("go"), installed("go")
    shutil.copytree(go / "go/src/cmd/vendor/golang.org/x/mod/sumdb", folder / "src/golang.org/x/mod/sumdb")
    variables = {"GOCACHE": go / "cache", "GOPATH": folder, "GO111MODULE": "off", "GOTOOLCHAIN": "local"}
    build = [TOOLS / "go/bin/go", "build", "-o", folder / "tlog", CI / "lanes/programs/tlog.go"]
    subprocess.run(build, env=os.environ | variables, check=True)
    return folder / "tlog"


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"model":"m","response":"Hello","done":true}')


@pytest.fixture
def model():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def ask(serve, prompt):
    request = f'{{"model": "m", "prompt": "{prompt}"}}'.encode()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{serve.url}/api/generate", request) as it:
        it.read()


def new_key(home, name="key", passphrase="", kind="ed25519"):
    home.run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", name)


def publish(home, name, key="key", **variables):
    """Returns the key as Go takes it."""
    done = home("head", "--checkpoint", "--key", key, **variables)
    (home.path / name).write_text(done.stdout)
    return re.search(r"tapstone/\S+", done.stderr)[0]


def test_go_accepts_our_checkpoints_and_proofs_and_refuses_changed_ones(tapstone, tlog, model):
    new_key(tapstone)
    serve = tapstone.serve(model, "--policy", "fail-closed", "--seal-at", "100KiB", "--quiet")
    # Two records and two for each exchange: sizes at, below and above a power of two, and a tile's edge.
    counts = [0, 1, 2, 3, 7, 42, 85, 126, 127, 128, 200]
    for count in range(counts[-1] + 1):
        if count in counts:
            key = publish(tapstone, f"{count}.checkpoint")
        ask(serve, count)
    serve.stop()
    tapstone.run("sh", "-c", "zstd -dcf ledger/events/* > lines")
    for count in counts:
        tapstone.run(tlog, key, "ledger", f"{count}.checkpoint", "lines")

    for older, newer in itertools.combinations_with_replacement(counts, 2):
        folder, files = f"from-{older}-to-{newer}", [f"--checkpoint={it}.checkpoint" for it in (older, newer)]
        tapstone("export", "--format", "consistency", *files, folder)
        tapstone.run(tlog, key, "extend", f"{folder}/consistency", f"{older}.checkpoint")
    assert "invalid" in tapstone.run(tlog, key, "extend", "from-3-to-85/consistency", "2.checkpoint", code=1).stderr

    ids, rng = [entry["id"] for entry in tapstone.objects("log", "-n", "1000")], random.Random(22)
    for count in counts[1:]:
        for n in {0, rng.randrange(count), count - 1}:
            folder = tapstone.path / f"{n}-in-{count}"
            tapstone("export", "--format", "proof", "--id", ids[n], "--checkpoint", f"{count}.checkpoint", folder)
            lines = sorted(folder.glob("lines/*.json"))
            assert len(lines) == 2
            for line in lines:
                tapstone.run(tlog, key, "include", f"{line}.tlog-proof", line)
    assert "invalid" in tapstone.run(tlog, key, "include", f"{lines[0]}.tlog-proof", lines[1], code=1).stderr
    new_key(tapstone, "other")
    other = publish(tapstone, "other.checkpoint", "other")
    assert "no verifiable" in tapstone.run(tlog, other, "include", f"{line}.tlog-proof", line, code=1).stderr


def test_a_key_with_a_passphrase_signs_through_the_agent(tapstone, tlog):
    tapstone("record", "--value", "something")
    new_key(tapstone)
    key = publish(tapstone, "plain")
    socket = tapstone.path / "agent"
    tapstone.spawn("ssh-agent", "-D", "-a", socket)
    eventually("the agent listens", socket.exists)
    refusal = tapstone("head", "--checkpoint", "--key", "key.pub", SSH_AUTH_SOCK=socket, code=1).stderr
    assert "does not hold it" in refusal and "ssh-add" in refusal

    tapstone.run("ssh-add", "key", SSH_AUTH_SOCK=socket)
    tapstone.run("ssh-keygen", "-q", "-p", "-P", "", "-N", "a passphrase", "-f", "key")
    assert "SSH_AUTH_SOCK" in tapstone("head", "--checkpoint", "--key", "key", code=1).stderr
    for name in ["key", "key.pub"]:
        assert publish(tapstone, "by-agent", name, SSH_AUTH_SOCK=socket) == key
        assert (tapstone.path / "by-agent").read_text() == (tapstone.path / "plain").read_text()
    fingerprint = tapstone.run("ssh-keygen", "-l", "-f", "key.pub").stdout.split()[1]
    tapstone("verify", "--checkpoint", "by-agent", "--signer", fingerprint)
    new_key(tapstone, "ecdsa", kind="ecdsa")
    assert "Ed25519" in tapstone("head", "--checkpoint", "--key", "ecdsa", code=1).stderr


def test_the_page_as_printed(tapstone, model):
    serve = tapstone.serve(model)
    ask(serve, "Why is the sky blue?")
    serve.stop()
    script = "".join(block for block in blocks("docs/proofs.md") if "tapstone serve" not in block)
    said = shell(tapstone, "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519\n" + script).stdout
    assert said.count("anchor     VERIFIED") == said.count("signature  VERIFIED") == 3 and "sky blue" in said
