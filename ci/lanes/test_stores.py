"""Stores that are stricter than SeaweedFS, and the ways in which people set one up."""

import functools
import os
import ssl
import subprocess
import threading

import pytest
from harness import eventually, free_port
from programs.strict_s3 import Store

URL = "s3://bucket/prod"


@pytest.fixture
def start(tapstone):
    started = []

    def start(is_locked=False, context=None):
        store = Store(is_locked)
        if context:
            store.socket = context.wrap_socket(store.socket, server_side=True)
        threading.Thread(target=store.serve_forever, daemon=True).start()
        started.append(store)
        url = f"https://localhost:{store.server_port}" if context else f"http://127.0.0.1:{store.server_port}"
        # As `echo | base64` leaves them in a Kubernetes Secret.
        keys = {"AWS_ACCESS_KEY_ID": "test\n", "AWS_SECRET_ACCESS_KEY": "test\n", "AWS_SESSION_TOKEN": ""}
        tapstone.environment |= keys | {"AWS_REGION": "", "AWS_ENDPOINT_URL": f"{url}\n", "AWS_METADATA_ENDPOINT": url}
        return store

    tapstone("add", "--url", "u", "--content-text", "forget me")
    yield start
    for store in started:
        store.shutdown()
        store.server_close()


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_large_object_and_an_erasure_reach_a_strict_store(tapstone, start, is_locked):
    def is_in_store(text):
        decode = functools.partial(subprocess.run, ["zstd", "-dcf"], capture_output=True, check=True)
        return any(text in decode(input=body).stdout for body in store.objects.values() if body)

    store = start(is_locked)
    (tapstone.path / "large").write_bytes(os.urandom(17 << 20))
    tapstone("record", "--file", "large", "--operation", "file.added")
    tapstone("push", URL)
    assert is_in_store(b"forget me") and "POST" in store.methods
    # Random bytes could be an encrypted copy of the text.
    assert "may still be in record-" in tapstone("erase", "--containing", "forget me", "--yes", code=1).stderr
    tapstone("push", URL)
    assert not is_in_store(b"forget me") and "DELETE" in store.methods
    assert any("objects/" in key for key in store.objects)
    tapstone("prune", "--max-content-size", "0")
    tapstone("push", URL)
    assert any("objects/" in key for key in store.objects)
    tapstone("prune", "--older-than", "0s")
    tapstone("push", URL)
    assert not any("objects/" in key for key in store.objects)
    tapstone("verify", URL)


def test_a_malformed_variable_is_named_at_the_start(tapstone, start):
    store = start()
    for name, value in [("AWS_ACCESS_KEY_ID", "a\nb"), ("AWS_ENDPOINT_URL", "127.0.0.1:9"), ("AWS_REGION", "eu west")]:
        assert name in tapstone("serve", "--listen", ":0", "--push", URL, code=2, **{name: value}).stderr
    no_keys = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_EC2_METADATA_DISABLED": "true"}
    assert "reads no profile" in tapstone("push", URL, code=1, AWS_PROFILE="work", **no_keys).stderr
    assert not store.methods


def test_a_private_ca_is_taken_from_either_setting_and_its_absence_is_explained(tapstone, start, fingerprint):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tapstone.path / "origin.pem", tapstone.path / "origin.key")
    start(context=context)
    assert "Name its CA in AWS_CA_BUNDLE" in tapstone("push", URL, code=1).stderr
    tapstone("push", URL, AWS_CA_BUNDLE="root.pem")
    tapstone("verify", URL, TAPSTONE_UPSTREAM_CA="root.pem")


def test_a_prefix_is_stored_as_it_was_typed_and_the_escaped_spelling_still_opens(tapstone, start):
    store = start()
    url = tapstone("push", "s3://bucket/équipe~1").stdout.strip()
    assert all(key.startswith(url.removeprefix("s3://bucket/")) for key in store.objects)
    store.objects = {key.replace("équipe~1", "%C3%A9quipe%7E1"): body for key, body in store.objects.items()}
    tapstone("add", "--url", "more")
    tapstone("push", "s3://bucket/équipe~1")
    assert all(key.startswith("%C3") for key in store.objects)
    tapstone("verify", url)


def test_pushes_go_around_our_own_proxy_and_a_failing_one_shows(tapstone, start):
    store, (port, metrics) = start(), (free_port(), free_port())
    flags = ["--listen", f":{port}", "--push", URL, "--push-every", "100ms", "--metrics", f"127.0.0.1:{metrics}"]
    upstream = ["--upstream", f":{store.server_port}"]
    serve = tapstone.listening(tapstone.binary, "serve", *upstream, *flags, http_proxy=f"http://127.0.0.1:{port}")
    serve.wait_for("pushed to")
    assert tapstone.objects("log") == []

    def ask(path):
        return tapstone.run("curl", "-sf", f"127.0.0.1:{metrics}/{path}").stdout

    assert ask("healthz") == "ok\n" and 'failing{work="push"} 0' in ask("metrics")
    store.is_down = True
    tapstone.run("curl", "-s", f"{serve.url}/bucket")
    eventually("the failure shows", lambda: "push is failing" in ask("healthz"))
    assert 'failing{work="push"} 1' in ask("metrics")
