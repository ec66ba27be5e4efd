"""HTTPS, HTTP/2 and WebSocket, with real clients and servers on loopback."""

import json
import stat
import urllib.request
from pathlib import Path
from ssl import create_default_context

import pytest
from harness import TOOLS, eventually, free_port, is_listening, sha256

PROGRAMS = Path(__file__).parent / "programs"
STREAMED = "piece 0\npiece 1\npiece 2\nhello"
PYTHON = """
import sys, urllib.request
for line in urllib.request.urlopen(sys.argv[1], b"hello"):
    print(line.decode(), end="", flush=True)
"""
NODE = """
const url = new URL(process.argv[1]);
const tunnel = require("http").request(process.env.https_proxy, { method: "CONNECT", path: url.host }).end();
tunnel.on("connect", (_, socket) => require("https")
  .request(url, { method: "POST", socket, agent: false }, (answer) => answer.pipe(process.stdout)).end("hello"));
"""


def exchanges(tapstone):
    return [entry for entry in tapstone.objects("log") if entry["method"] != "CONNECT"]


def start_origin(tapstone, python, name):
    port = free_port()
    flags = f"--certfile {name}.pem --keyfile {name}.key --bind 127.0.0.1:{port} tls_origin:app".split()
    tapstone.spawn(python, "-m", "hypercorn", *flags, PYTHONPATH=PROGRAMS, PYTHONDONTWRITEBYTECODE=1)
    eventually("the origin listens", lambda: is_listening(port))
    return f"https://localhost:{port}"


@pytest.fixture
def origin(tapstone, python, fingerprint):
    return start_origin(tapstone, python, "origin")


@pytest.fixture
def clients(python):
    return {
        "curl-1.1": "curl -sSN --http1.1 -d hello".split(),
        "curl-2": "curl -sSN --http2 -d hello".split(),
        "python": [python, "-c", PYTHON],
        "node": ["node", "-e", NODE],
    }


@pytest.mark.parametrize("policy", ["fail-open", "fail-closed"])
@pytest.mark.parametrize("client", ["curl-1.1", "curl-2", "python", "node"])
def test_a_stream_arrives_piece_by_piece_and_is_recorded(tapstone, origin, fingerprint, clients, client, policy):
    flags = f"run --intercept localhost --upstream-ca root.pem --policy {policy} --".split()
    running = tapstone.spawn(tapstone.binary, *flags, *clients[client], f"{origin}/stream?key=hunter2")
    for n in range(3):
        running.wait_for(f"piece {n}")
        urllib.request.urlopen(f"{origin}/next", context=create_default_context(cafile=tapstone.path / "root.pem"))
    assert running.process.wait(60) == 0 and running.said().startswith(STREAMED), running.said()

    (entry,) = exchanges(tapstone)
    assert (entry["url"], entry["outcome"]) == (f"{origin}/stream?key=***", "complete")
    assert (entry["request_body"], entry["response_body"]) == (sha256("hello"), sha256(STREAMED))
    request, response = (event["facts"] for event in tapstone.json("show", entry["id"])["events"])
    assert response["certificate"] == fingerprint
    expected = ("http/2", "decoded-fields") if client == "curl-2" else ("http/1", None)
    assert (request["protocol"], response.get("head_form")) == expected
    assert tapstone.run("grep", "-r", "hunter2", "ledger", code=1)
    tapstone("verify", "--complete")


@pytest.mark.parametrize("client", ["curl-1.1", "curl-2"])
@pytest.mark.parametrize("path, body", [("oauth/token", "hunter2"), ("renew", "refresh_token=hunter2")])
def test_a_token_passes_and_is_stored_masked(tapstone, origin, clients, client, path, body):
    flags = "--intercept localhost --upstream-ca root.pem --".split()
    command = [*clients[client][:-1], "@body", f"{origin}/{path}"]
    (tapstone.path / "body").write_text(body)
    assert tapstone("run", *flags, *command).stdout == body
    (entry,) = exchanges(tapstone)
    masked = body.replace("hunter2", "***")
    assert (entry["request_body"], entry["response_body"], entry["omitted"]) == (*[sha256(masked)] * 2, None)
    tapstone.run("grep", "-r", "hunter2", "ledger", code=1)
    tapstone("verify", "--complete")


def test_a_bad_upstream_certificate_fails_the_client_and_is_recorded(tapstone, origin):
    failed = tapstone("run", "--intercept", "localhost", "--", "curl", "-sS", origin, code=35)
    assert "bad certificate" in failed.stderr and "--upstream-ca" in failed.stderr
    assert tapstone.json("show", "last")["failure"] == "bad-certificate"

    wrong_name = tapstone.serve(origin.replace("localhost", "127.0.0.1"), "--upstream-ca", "root.pem")
    assert "not valid for name" in tapstone.run("curl", "-sS", "--fail-with-body", wrong_name.url, code=22).stdout
    assert [(entry["status"], entry["failure"]) for entry in tapstone.ended(2)][1] == (502, "bad-certificate")


def test_a_host_that_is_not_listed_is_tunnelled_and_keeps_its_own_roots(tapstone, origin, python):
    asks = f"import requests; print(requests.post('{origin}', 'secret words').text)"
    for command, variable in [
        (["curl", "-sS", "-d", "secret words", origin], "CURL_CA_BUNDLE"),
        ([python, "-c", asks], "REQUESTS_CA_BUNDLE"),
        ([python, "-c", asks.replace("requests", "httpx").replace("', 's", "', content='s")], "SSL_CERT_FILE"),
    ]:
        done = tapstone("run", "--", *command, **{variable: "root.pem"})
        assert done.stdout.strip() == "secret words" and "1 tunnel passed unread" in done.stderr
        closed = tapstone.json("show", "last")["events"][-1]
        assert {artifact["retention"] for artifact in closed["artifacts"][:2]} == {"DIGEST_ONLY"}
    assert "content was not observed" in tapstone("show", "last").stdout
    assert not exchanges(tapstone)


@pytest.mark.parametrize("client", ["curl-2", "python", "node"])
def test_a_client_that_rejects_our_certificate_leaves_a_failure_and_a_hint(tapstone, origin, clients, client):
    serve = tapstone.serve(":1", "--intercept", "local*", "--upstream-ca", "root.pem")
    assert tapstone.run(*clients[client], origin, code=None, https_proxy=serve.url).returncode != 0
    assert tapstone.ended(1)[0]["failure"] == "certificate-rejected"
    serve.wait_for("warning: .*tapstone ca path")

    ours = Path(tapstone("ca", "path").stdout.strip())
    trusting = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], ours)
    assert tapstone.run(*clients[client], origin, https_proxy=serve.url, **trusting).stdout == "hello"
    assert stat.S_IMODE(ours.with_name("ca.key").stat().st_mode) == 0o600 and tapstone.ledger not in ours.parents


def test_intercepted_https_is_replayed(tapstone, origin, clients):
    tapstone("run", "--intercept", "localhost", "--upstream-ca", "root.pem", "--", *clients["curl-2"], origin)
    tapstone.close()
    for command in clients.values():
        assert tapstone("run", "--replay", "ledger", "--", *command, origin).stdout == "hello"


def test_named_https_upstreams_share_one_listener(tapstone, python, origin, fingerprint):
    own = start_origin(tapstone, python, "own")
    tapstone.run("sh", "-c", "cat root.pem own.pem > both.pem")
    serve = tapstone.serve(f"a={origin}/v1", "--upstream", f"b={own}", "--upstream-ca", "both.pem")
    asked = tapstone.run("curl", "-sS", "-d", "hi", *(f"{serve.url}/{path}" for path in ["a/x", "b/y", "a/z"]))
    assert asked.stdout == "hihihi"
    assert [entry["url"] for entry in tapstone.ended(3)] == [f"{origin}/v1/x", f"{own}/y", f"{origin}/v1/z"]
    assert tapstone.json("show", "last")["events"][1]["facts"]["certificate"] == fingerprint


def test_a_company_proxy_is_used_unless_no_proxy_says_otherwise(tapstone, origin):
    company = tapstone.serve(":1", "--ledger", "company", "--proxy-token", "letmein123")
    command = "run --intercept localhost --upstream-ca root.pem -- curl -sS -d hi".split() + [origin]
    login = company.url.replace("//", "//me:letmein123@")
    assert tapstone(*command, HTTPS_PROXY=login).stdout == "hi"
    assert tapstone(*command, HTTPS_PROXY=login, NO_PROXY="example.com,localhost").stdout == "hi"
    tapstone(*command, code=56, HTTPS_PROXY=company.url)
    assert "wants a login" in tapstone.json("show", "last")["error"]
    company.stop()
    assert [entry["status"] for entry in tapstone.objects("log", "--ledger", "company")] == [200, 407]
    assert len(exchanges(tapstone)) == 2
    tapstone.run("grep", "-r", "letmein123", "ledger", code=1)


@pytest.mark.parametrize("policy", ["fail-open", "fail-closed"])
def test_http2_keeps_streams_trailers_interim_responses_and_reset_codes(tapstone, fingerprint, policy):
    port = free_port()
    server = tapstone.spawn("node", PROGRAMS / "h2.mjs", "serve", port)
    eventually("the origin listens", lambda: is_listening(port))
    ask = ["node", PROGRAMS / "h2.mjs", "ask", f"https://localhost:{port}"]
    direct = json.loads(tapstone.run(*ask, NODE_EXTRA_CA_CERTS="root.pem").stdout)
    flags = ["--intercept", "localhost", "--policy", policy]
    assert json.loads(tapstone("run", *flags, "--", *ask, NODE_EXTRA_CA_CERTS="root.pem").stdout) == direct
    assert direct[0]["trailers"] and direct[0]["headers"] and direct[1]["code"] == 11
    server.wait_for(r"(?s)(/cancel closed with 8.*){2}")

    log = exchanges(tapstone)
    assert [entry["failure"] for entry in log if "/echo" in entry["url"]] == [None] * 41
    entry = {entry["url"].rsplit("/")[-1]: entry for entry in log}
    assert [entry[name]["failure"] for name in ["trailers", "reset", "cancel"]] == [None, "reset", "aborted"]
    assert (entry["reset"]["response_body"], entry["early"]["response_body"]) == (sha256("start"), sha256("too large"))
    wire = tapstone("cat", entry["trailers"]["id"], "response", "--wire").stdout
    assert wire.startswith("HTTP/2 103\nlink: </a>\n\nHTTP/2 200\n\n{") and wire.endswith("}grpc-status: 0\n\n")
    tapstone("verify", "--complete")


SOCKET_SERVER = """
import ssl, sys
from websockets.sync.server import serve
def echo(socket):
    assert socket.protocol.extensions
    for message in socket:
        socket.send(message[::-1])
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("origin.pem", "origin.key")
serve(echo, "127.0.0.1", int(sys.argv[1]), max_size=None, ssl=context if sys.argv[2] == "wss" else None).serve_forever()
"""
SOCKET_CLIENT = """
import random, sys
from websockets.sync.client import connect
with connect(sys.argv[1], max_size=None) as socket:
    assert socket.protocol.extensions
    for message in ["hello 世界", "hello 世界", ["in ", "fragments"], random.randbytes(900_000), "z" * 3_000_000]:
        socket.send(message)
        assert socket.recv()[::-1] == ("".join(message) if isinstance(message, list) else message)
    socket.close(1000, "done")
"""


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_websocket_messages_are_shown(tapstone, python, fingerprint, scheme):
    port = free_port()
    tapstone.spawn(python, "-c", SOCKET_SERVER, port, scheme)
    eventually("the server listens", lambda: is_listening(port))
    flags = "--intercept localhost --upstream-ca root.pem".split()
    tapstone("run", *flags, "--", python, "-c", SOCKET_CLIENT, f"{scheme}://localhost:{port}/chat")

    shown = tapstone.json("show", "last")
    texts = ["hello 世界", "hello 世界", "in fragments", None, "z" * 3_000_000]
    expected = [pair for text in texts for pair in [("client", text), ("server", text and text[::-1])]]
    closes = [("client", "1000 done"), ("server", "1000 done")]
    assert [(message["from"], message["text"]) for message in shown["websocket_messages"]] == expected + closes
    pieces = [event for event in shown["events"] if event["operation"] == "http.stream.piece"]
    assert len(pieces) > 4 and max(kept["byte_count"] for piece in pieces for kept in piece["artifacts"]) < 400_000
    assert "\n  stnemgarf ni\n" in tapstone("show", "last").stdout

    if scheme == "ws":
        serve = tapstone.serve(f":{port}")
        client = f"""new (require("ws"))("ws://127.0.0.1:{serve.port}", {{ perMessageDeflate: {{ threshold: 0 }} }})
            .on("open", function () {{ this.send("from node") }}).on("message", function () {{ this.close() }})"""
        tapstone.run("node", "-e", client, NODE_PATH=TOOLS / "node/node_modules")
        serve.stop()
        assert tapstone.json("show", "last")["websocket_messages"][1]["text"] == "edon morf"
