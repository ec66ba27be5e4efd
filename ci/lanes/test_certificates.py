"""Servers with certificates as people make them. curl, asked directly, is the judge of what is good."""

import contextlib
import http.server
import ssl
import threading

import pytest

P256 = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
NAMED = "-addext subjectAltName=DNS:localhost"
LEAF = "-addext basicConstraints=CA:FALSE"
OURS = "-subj /CN=localhost"
BY_ROOT = "-CA root.pem -CAkey root.key"
TLS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


def v3(flags, name="leaf", key=P256):
    return [f"req -x509 {key} -nodes -days 2 {flags} -keyout {name}.key -out {name}.pem"]


def v1(signer=BY_ROOT, subject=OURS, key=P256, days=2):
    return [
        f"req -new {key} -nodes {subject} -keyout leaf.key -out leaf.csr",
        f"x509 -req -in leaf.csr -days {days} {signer} -out leaf.pem",
    ]


ROOT = v3("-subj /CN=root", "root")
IMPOSTOR = v3("-subj /CN=root", "other")
BY_OTHER = "-CA other.pem -CAkey other.key"
CONSTRAINED = v3("-subj /CN=root -addext nameConstraints=permitted;DNS:corp.test", "root")

# Each has the commands that make leaf.pem, and the certificate that the user trusts.
GOOD = {
    "self-signed": (v3(f"-subj /CN=x {NAMED}"), "leaf"),
    "self-signed with only a CN": (v3(OURS), "leaf"),
    "self-signed version 1": (v1("-signkey leaf.key"), "leaf"),
    "version 1": (ROOT + v1(), "root"),
    "version 1 with RSA": (v3("-subj /CN=root", "root", "-newkey rsa:2048") + v1(key="-newkey rsa:2048"), "root"),
    "only a CN": (ROOT + v3(f"{OURS} {LEAF} {BY_ROOT}"), "root"),
    "marked as a CA": (ROOT + v3(f"-subj /CN=x {NAMED} {BY_ROOT}"), "root"),
    "trusted without its issuer": (ROOT + v3(f"-subj /CN=x {NAMED} {LEAF} {BY_ROOT}"), "leaf"),
}
# These also have the words of our refusal.
BAD = {
    "self-signed by a stranger": (ROOT + v3(f"-subj /CN=x {NAMED}"), "root", "no trusted issuer"),
    "version 1 from an impostor": (ROOT + IMPOSTOR + v1(BY_OTHER), "root", "does not verify"),
    "version 1 from a stranger": (ROOT + v1("-signkey leaf.key", "-subj /CN=x"), "root", "is X.509 version 1"),
    "only a CN from an impostor": (ROOT + IMPOSTOR + v3(f"{OURS} {LEAF} {BY_OTHER}"), "root", "does not verify"),
    "a CA from an impostor": (ROOT + IMPOSTOR + v3(f"{OURS} {NAMED} {BY_OTHER}"), "root", "does not verify"),
    "version 1 for another name": (ROOT + v1(subject="-subj /CN=other"), "root", "not valid for name"),
    "a wildcard for everything": (v3("-subj /CN=*"), "leaf", "not valid for name"),
    "a CN beside other names": (v3(f"{OURS} -addext subjectAltName=DNS:other"), "leaf", "not valid for name"),
    "version 1 that has expired": (ROOT + v1(days=-1), "root", "has expired"),
    "a client's": (ROOT + v3(f"{OURS} -addext extendedKeyUsage=clientAuth {BY_ROOT}"), "root", "is refused"),
    "an unknown critical extension": (v3(f"{OURS} -addext 1.2.3.4=critical,ASN1:NULL"), "leaf", "CriticalExtension"),
    "outside its CA's names": (CONSTRAINED + v3(f"{OURS} {NAMED} {BY_ROOT}"), "root", "no name constraints"),
}
# curl takes these, and the manual says that we do not.
BEYOND_US = {
    "a P-521 key": (v3(f"{OURS} {NAMED}", key=P256.replace("256", "521")), "leaf"),
    "a P-521 issuer": (
        v3("-subj /CN=root", "root", P256.replace("256", "521")) + v3(f"{OURS} {NAMED} {LEAF} {BY_ROOT}"),
        "root",
    ),
    "version 1 from a P-521 issuer": (v3("-subj /CN=root", "root", P256.replace("256", "521")) + v1(), "root"),
}


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello")


@contextlib.contextmanager
def serving(tapstone, commands, version="1.3"):
    for command in commands:
        tapstone.run("openssl", *command.split())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.maximum_version = TLS[version]
    context.load_cert_chain(tapstone.path / "leaf.pem", tapstone.path / "leaf.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://localhost:{server.server_port}"
        server.shutdown()


def directly(tapstone, url, trusted):
    return tapstone.run("curl", "-s", "--cacert", f"{trusted}.pem", url, code=None).stdout


def through_us(tapstone, url, trusted):
    return tapstone.run("curl", "-sS", tapstone.serve(url, "--upstream-ca", f"{trusted}.pem").url).stdout


@pytest.mark.parametrize("version", TLS)
@pytest.mark.parametrize("kind", GOOD)
def test_what_curl_accepts_is_reached(tapstone, kind, version):
    commands, trusted = GOOD[kind]
    with serving(tapstone, commands, version) as url:
        assert directly(tapstone, url, trusted) == through_us(tapstone, url, trusted) == "hello"
        intercepted = tapstone("run", "--intercept", "localhost", "--", "curl", url, SSL_CERT_FILE=f"{trusted}.pem")
    assert intercepted.stdout == tapstone("cat", "last", "response").stdout == "hello"


@pytest.mark.parametrize("kind", BAD)
def test_what_curl_refuses_is_refused_for_its_true_cause(tapstone, kind):
    commands, trusted, cause = BAD[kind]
    with serving(tapstone, commands) as url:
        assert directly(tapstone, url, trusted) == ""
        assert cause in through_us(tapstone, url, trusted)
    assert tapstone.ended(1)[0]["failure"] == "bad-certificate"


@pytest.mark.parametrize("kind", BEYOND_US)
def test_a_limit_of_ours_is_named_and_a_tunnel_still_works(tapstone, kind):
    commands, trusted = BEYOND_US[kind]
    with serving(tapstone, commands) as url:
        refusal = through_us(tapstone, url, trusted)
        assert "P-521" in refusal and "no trusted issuer" not in refusal
        assert tapstone("run", "--", "curl", url, CURL_CA_BUNDLE=f"{trusted}.pem").stdout == "hello"
