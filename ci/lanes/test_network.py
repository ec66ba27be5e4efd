"""Names, addresses and roots that need a machine of their own: a namespace with only loopback, and its own /etc."""

import sys
from pathlib import Path

import pytest
from harness import installed

ISOLATED = Path(__file__).parent / "programs/isolated.py"
VENDORS = [
    "chatgpt.com",
    "eu.api.openai.com",
    "cloudcode-pa.googleapis.com",
    "us-central1-aiplatform.googleapis.com",
    "bedrock-runtime.us-east-1.amazonaws.com",
    "team.cognitiveservices.azure.com",
    "api.business.githubcopilot.com",
]
OTHERS = ["mtls.api.openai.com", "bedrock-runtime.s3.amazonaws.com", "oauth2.googleapis.com"]
HOSTS = f"""
127.0.0.1 localhost twin.test {" ".join(VENDORS + OTHERS)}
::1 twin.test
127.0.0.2 second.localhost
192.0.2.1 hijacked.localhost
"""


@pytest.fixture
def isolated(tapstone):
    """Runs a shell script there. The machine's one root is server.pem, which names every host above."""
    names = ",".join(f"DNS:{host}" for host in VENDORS + OTHERS)
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    tapstone.run(*new, *f"-subj /CN=server -addext subjectAltName={names} -keyout server.key -out server.pem".split())
    tapstone.run(*new, *"-subj /CN=company -keyout company.key -out company.pem".split())
    (tapstone.path / "hosts").write_text(HOSTS)
    (tapstone.path / "certs").mkdir()
    (tapstone.path / "certs/ca-certificates.crt").write_bytes((tapstone.path / "server.pem").read_bytes())
    mounts = 'mount --bind hosts /etc/hosts && mount --bind certs /etc/ssl/certs && exec "$@"'

    def run(script, **variables):
        namespace = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", mounts, "sh"]
        return tapstone.run(*namespace, sys.executable, ISOLATED, script, T=tapstone.binary, **variables).stdout

    return run


def test_an_address_that_drops_packets_does_not_hide_one_that_answers(tapstone, isolated):
    assert isolated("getent ahosts twin.test").startswith("::1")
    assert isolated("curl -s --connect-timeout 1 'http://[::1]/'; echo $?") == "28\n"
    said = isolated("$T run --otlp http://twin.test -- curl -sS http://twin.test/a && cat requests")
    assert said == "twin.test at 127.0.0.1\nGET /a\nPOST /v1/traces\n"


def test_names_under_localhost_stay_on_this_machine_and_keep_their_host(isolated):
    asks = "$T run -- curl -sS http://app.localhost http://second.localhost http://hijacked.localhost"
    assert isolated(asks, http_proxy="http://company.test:3128").splitlines() == [
        "app.localhost at 127.0.0.1",
        "second.localhost at 127.0.0.2",
        "hijacked.localhost at 127.0.0.1",
    ]
    by_upstream = "$T run --upstream http://app.localhost -- sh -c 'curl -sS $OLLAMA_HOST'"
    assert isolated(by_upstream) == "app.localhost at 127.0.0.1\n"


def test_a_call_that_waits_for_its_answer_is_kept_alive(isolated):
    assert isolated("curl -sS --no-keepalive http://localhost/timer") == "none\n"
    assert isolated("$T run -- curl -sS --no-keepalive http://localhost/timer") == "keepalive\n"


def test_the_hosts_of_agents_are_intercepted_by_default_and_their_neighbours_are_not(tapstone, isolated):
    urls = " ".join(f"https://{host}/a" for host in VENDORS + OTHERS)
    assert len(isolated(f"$T run -- curl -sS {urls}").splitlines()) == len(VENDORS + OTHERS)
    read = [entry["url"] for entry in tapstone.objects("log") if entry["method"] == "GET"]
    assert read == [f"https://{host}/a" for host in VENDORS]


@pytest.mark.parametrize(
    "call",
    [
        "bedrock-runtime.us-east-1.amazonaws.com/model/m/invoke-with-bidirectional-stream",
        "us-central1-aiplatform.googleapis.com/v1/publishers/google/models/m:serverStreamingPredict",
        "us-central1-aiplatform.googleapis.com/google.cloud.aiplatform.v1.PredictionService/GenerateContent",
        "chatgpt.com/backend-api/f/conversation",
    ],
)
def test_an_intercepted_call_that_was_not_read_does_not_pass_the_gate(tapstone, isolated, call):
    isolated(f"""$T run -- curl -sS -d '{{"model": "m"}}' https://{call}""")
    assert call in tapstone("log").stdout
    refused = tapstone("check", "--max-tokens", 100, code=1).stdout
    assert "tapstone has no reading of it" in refused, refused


def test_ssl_cert_file_takes_no_root_from_a_client_that_ignores_it(isolated):
    python = installed("clients") / "bin/python"
    asks = f"import requests; print([requests.get('https://' + host).ok for host in {[VENDORS[0], OTHERS[0]]}])"
    assert isolated(f'$T run -- {python} -c "{asks}"', SSL_CERT_FILE="company.pem") == "[True, True]\n"
