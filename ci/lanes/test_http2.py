"""HTTP/2 with Go, grpcio, curl and nghttp2's tools: each sees through tapstone what it sees directly."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import TOOLS, eventually, free_port, installed, is_listening, sha256

PROGRAMS = Path(__file__).parent / "programs"
POLICIES = ["fail-open", "fail-closed"]


def exchanges(tapstone):
    return [entry for entry in tapstone.objects("log") if entry["method"] != "CONNECT"]


def start(tapstone, scheme, *server):
    port = free_port()
    tapstone.spawn(*server, "serve", f"{scheme}://127.0.0.1:{port}")
    eventually("the origin listens", lambda: is_listening(port))
    return f"{scheme}://localhost:{port}"


@pytest.fixture(scope="session")
def go_program(tmp_path_factory):
    installed("http2")
    program = tmp_path_factory.mktemp("go") / "h2"
    variables = {"GOCACHE": TOOLS / "go/cache", "GOPATH": TOOLS / "go/path", "GOTOOLCHAIN": "local", "GOPROXY": "off"}
    subprocess.run([TOOLS / "go/bin/go", "build", "-o", program, PROGRAMS / "h2.go"], env=variables, check=True)
    return program


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_go(tapstone, fingerprint, go_program, scheme, policy):
    origin = start(tapstone, scheme, go_program)
    direct = tapstone.run(go_program, "ask", origin, SSL_CERT_FILE="root.pem").stdout
    assert 'X-Query:[filter={"a":1}]' in direct and "INTERNAL_ERROR" in direct and "HTTP/1" not in direct
    if scheme == "https":
        flags = f"--intercept localhost --upstream-ca root.pem --policy {policy}".split()
        assert tapstone("run", *flags, "--", go_program, "ask", origin).stdout == direct
    else:
        proxy = tapstone.serve(origin, "--policy", policy)
        assert tapstone.run(go_program, "ask", proxy.url).stdout == direct
        proxy.stop()

    quote, reset, cancel, *echoes = exchanges(tapstone)
    assert quote["url"] == origin + '/quote?filter={"a":1}'
    assert [entry["failure"] for entry in [quote, reset, cancel]] == [None, "reset", "aborted"]
    bodies = {(entry["outcome"], entry["request_body"], entry["response_body"]) for entry in echoes}
    assert bodies == {("complete", sha256("x" * n * n * 100), sha256("x" * n * n * 100)) for n in range(60)}
    tapstone("verify", "--complete")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_grpcio(tapstone, fingerprint, scheme, policy):
    program = [installed("http2") / "bin/python", PROGRAMS / "grpc_calls.py"]
    origin = start(tapstone, scheme, *program)
    direct = tapstone.run(*program, "ask", origin, GRPC_DEFAULT_SSL_ROOTS_FILE_PATH="root.pem").stdout
    assert direct.splitlines() == ["3000000", "RESOURCE_EXHAUSTED no more", "DATA_LOSS lost", "[b'first']"]
    flags = f"--intercept localhost --upstream-ca root.pem --policy {policy}".split()
    assert tapstone("run", *flags, "--", *program, "ask", origin).stdout == direct

    log = exchanges(tapstone)
    assert [entry["failure"] for entry in log] == [None, "grpc-status", "grpc-status", None]
    assert log[0]["response_body"] == sha256(b"\0" + (3_000_000).to_bytes(4) + bytes(3_000_000))
    tapstone("verify", "--complete")


@pytest.fixture
def nghttpd(tapstone):
    installed("http2")
    (tapstone.path / "page").write_text("a page\n")
    (tapstone.path / "large").write_text("0123456789" * 100_000)
    port = free_port()
    flags = "--no-tls --address 127.0.0.1 --htdocs . --echo-upload --padding 9 --push /page=/large".split()
    tapstone.spawn("/usr/sbin/nghttpd", *flags, "--trailer", "x-sum: 7", port)
    eventually("nghttpd listens", lambda: is_listening(port))
    return f"http://127.0.0.1:{port}"


def frames_seen(output):
    """The kind and fields of every frame, but for those whose number and size depend on timing."""
    # nghttp does not acknowledge the server's settings if its last answer comes in the same read.
    output = re.sub(r".*send SETTINGS frame .*flags=0x01.*\n.*ACK\n.*niv=0.*\n", "", output)
    lines = (re.sub(r"^\[ *[\d.]+\] ", "", line) for line in output.splitlines())
    timed = re.compile("DATA frame|WINDOW_UPDATE|window_size_increment|PADDED|padlen|date:")
    return sorted(re.sub(r"length=\d+", "", line) for line in lines if not timed.search(line))


NGHTTP_FLAGS = {
    "plain": "",
    "padded": "--padding 200 --weight 7",
    "continued": "--continuation",
    "no-table": "--header-table-size 0 --encoder-header-table-size 0",
    "small-windows": "--window-bits 10 --connection-window-bits 16",
    "upload": "--data large --trailer x-sum:8 --expect-continue",
    "many": "--multiply 30 --no-push",
}


@pytest.mark.parametrize("policy", POLICIES)
def test_nghttp_sees_the_same_frames(tapstone, nghttpd, policy):
    proxy = tapstone.serve(nghttpd, "--policy", policy)
    for name, flags in NGHTTP_FLAGS.items():
        ask = ["nghttp", "--verbose", "--null-out", "--header", ":authority: origin", *flags.split()]
        direct, through = (tapstone.run(*ask, f"{url}/page") for url in [nghttpd, proxy.url])
        assert ":status: 200" in direct.stdout and not direct.stderr and not through.stderr, name
        assert frames_seen(through.stdout) == frames_seen(direct.stdout), name
    proxy.stop()
    log = exchanges(tapstone)
    assert {entry["outcome"] for entry in log} == {"complete"}
    assert {entry["response_body"] for entry in log} == {sha256("a page\n"), sha256("0123456789" * 100_000)}
    assert sum(entry["url"].endswith("/page") for entry in log) == len(NGHTTP_FLAGS) + 29


@pytest.mark.parametrize("policy", POLICIES)
def test_h2load_gets_the_same_results(tapstone, nghttpd, policy):
    proxy = tapstone.serve(nghttpd, "--policy", policy, "--quiet", "--max-stall", "60s")
    direct, through = (
        re.findall(
            r"^(?:requests|status codes):.*", tapstone.run(*"h2load -n 2000 -c 4 -m 50".split(), url).stdout, re.M
        )
        for url in [f"{nghttpd}/page", f"{proxy.url}/page"]
    )
    assert through == direct and "2000 succeeded" in direct[0]
    proxy.stop()
    assert [entry["outcome"] for entry in exchanges(tapstone)] == ["complete"] * 2000
    tapstone("verify", "--complete")


@pytest.mark.parametrize("flags", ["--http2", "--http2-prior-knowledge"])
def test_curl_without_tls(tapstone, python, flags):
    port = free_port()
    server = [python, "-m", "hypercorn", "--bind", f"127.0.0.1:{port}", "tls_origin:app"]
    tapstone.spawn(*server, PYTHONPATH=PROGRAMS, PYTHONDONTWRITEBYTECODE=1)
    eventually("the origin listens", lambda: is_listening(port))
    proxy = tapstone.serve(f"127.0.0.1:{port}")
    ask = ["curl", "-sS", flags, "--write-out", "%{stderr}%{http_version} %{http_code}"]
    direct, through = (tapstone.run(*ask, f"{url}/next") for url in [f"http://127.0.0.1:{port}", proxy.url])
    assert (through.stdout, through.stderr) == (direct.stdout, "2 200")
    (entry,) = tapstone.ended(1)
    assert (entry["outcome"], entry["status"], entry["response_body"]) == ("complete", 200, sha256(direct.stdout))
