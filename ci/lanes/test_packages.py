"""The wheel, the npm packages and the GitHub action, each installed outside the checkout and with no Rust."""

import base64
import hashlib
import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import urllib.parse
from pathlib import Path

import pytest
from harness import CI, installed
from test_proofs import model  # noqa: F401 (a fixture)

ASK = """curl -sSf $OLLAMA_HOST/api/generate -d '{"model": "m", "prompt": "Hello"}'"""
PLUGIN_TEST = """
import os, urllib.request

def test_hello(tapstone_calls):
    urllib.request.urlopen(os.environ["OLLAMA_HOST"] + "/api/generate", b'{"model": "m", "prompt": "Hello"}').read()
    assert len(tapstone_calls) == 1
"""


def printed(*words, **variables):
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [Path(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # The lock on the script is against the build that .ci/run starts ahead of this lane.
    return printed("flock", CI / "wheel", CI / "wheel", tmp_path_factory.mktemp("wheel"), TAPSTONE_PROFILE="dev")[0]


@pytest.fixture(scope="module")
def binary(wheel, tmp_path_factory):
    return printed(CI / "unwheel", wheel, tmp_path_factory.mktemp("binary"))[0]


@pytest.fixture
def user(tapstone):
    """Somebody who has Node, a shell and curl."""
    tools = tapstone.path / "tools"
    tools.mkdir()
    for name in "node npm npx sh env curl tar gzip grep cut rm mkdir cp sha256sum".split():
        (tools / name).symlink_to(shutil.which(name))
    tapstone.environment["PATH"] = str(tools)
    return tapstone


def records_verifies_and_replays(user, program, upstream):
    user.binary = program
    answer = user("run", "--upstream", upstream, "--", "sh", "-c", ASK).stdout
    assert "Hello" in answer and user.json("verify", "--complete")["exchange_count"] == 1
    assert user("run", "--replay", user.ledger, "--upstream", ":1", "--", "sh", "-c", ASK).stdout == answer
    user("export", "--format", "parquet", "rows.parquet")
    user("run", "--", "sh", "-c", "exit 7", code=7)
    assert "github-pat" in user("demo", TMPDIR=user.path).stdout


def test_the_wheel_in_a_new_venv(user, wheel, binary, model):  # noqa: F811
    assert "-py3-none-manylinux_2_28_" in wheel.name
    needed = re.findall(r"GLIBC_2\.(\d+)", subprocess.check_output(["objdump", "-T", binary], text=True))
    assert max(map(int, needed)) <= 28
    user.run(sys.executable, "-m", "venv", "venv")
    printed(user.path / "venv/bin/pip", "install", "--quiet", "pytest")
    user.run("venv/bin/pip", "install", "--no-index", wheel)
    records_verifies_and_replays(user, user.path / "venv/bin/tapstone", model)

    (user.path / "pytest.ini").write_text("[pytest]\ntapstone_recordings = recordings\n")
    (user.path / "test_hello.py").write_text(PLUGIN_TEST)
    user.run("venv/bin/pytest", "test_hello.py", OLLAMA_HOST=model)
    assert "1 passed" in user.run("venv/bin/pytest", "test_hello.py", OLLAMA_HOST="127.0.0.1:1", CI="true").stdout


@pytest.fixture
def registry(binary, tmp_path_factory):
    """Our two packages, served as a registry would. It has none for the other platforms."""
    files = {}

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(urllib.parse.unquote(self.path))
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"{}")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for package in printed(CI / "npm", tmp_path_factory.mktemp("npm"), TAPSTONE_BINARY=binary):
            with tarfile.open(package) as archive:
                manifest = json.load(archive.extractfile("package/package.json"))
            assert "scripts" not in manifest
            files[f"/{package.name}"] = package.read_bytes()
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(package.read_bytes()).digest()).decode()
            manifest["dist"] = {"tarball": f"{url}/{package.name}", "integrity": integrity}
            name, version = manifest["name"], manifest["version"]
            listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
            files[f"/{name}"] = json.dumps(listing).encode()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


def test_the_npm_package_in_a_new_project(user, registry, model):  # noqa: F811
    (user.path / "package.json").write_text("{}")
    user.run("npm", "install", "--registry", registry, "--no-audit", "--no-update-notifier", "tapstone")
    records_verifies_and_replays(user, user.path / "node_modules/.bin/tapstone", model)
    installed("frameworks")
    # The older Node stays between us and the program, and the newer becomes it.
    for node in ["node20", "node26"]:
        for ending in [signal.SIGINT, signal.SIGTERM]:
            words = [user.binary, "serve", "--listen", ":0", "--upstream", model]
            serve = user.listening(installed("frameworks").with_name(node) / "bin/node", *words)
            serve.process.send_signal(ending)
            assert serve.process.wait(60) == 0 and "Anchor:" in serve.said()
    shutil.rmtree(user.path / "node_modules/@tapstone")
    assert "--omit=optional" in user("--version", code=1).stderr


def test_the_action_installs_a_release_only_if_it_is_the_published_one(user, binary):
    (archive,) = printed(CI / "archive", user.path / "release", TAPSTONE_BINARY=binary)
    user.run("sh", "-c", "cd release && sha256sum *.gz > SHA256SUMS")
    # Of `gh release download TAG --repo NAME --pattern FILE --pattern FILE`, and of `gh attestation verify`.
    gh = user.path / "tools/gh"
    gh.write_text('#!/bin/sh\n[ $1 = release ] || exit $ATTESTATION\ncp "$HOME/release/$7" "$HOME/release/$9" .\n')
    gh.chmod(0o755)
    runner = {"RUNNER_OS": "Linux", "RUNNER_ARCH": "X64" if "x86_64" in archive.name else "ARM64"}
    runner |= {"RUNNER_TEMP": user.path, "GITHUB_PATH": user.path / "path", "REPOSITORY": "example/tapstone"}
    runner["REF"] = "v" + archive.name.split("-")[1]
    action = CI.parent / "packaging/install-action"

    user.run(action, **runner, ATTESTATION=1, code=1)
    published = archive.read_bytes()
    archive.write_bytes(published + b"\0")
    assert "checksum" in user.run(action, **runner, ATTESTATION=0, code=1).stderr
    assert not (user.path / "path").exists()
    archive.write_bytes(published)
    user.run(action, **runner, ATTESTATION=0)
    user.run(Path((user.path / "path").read_text().strip(), "tapstone"), "--version")
