"""SDKs and frameworks send the same requests to the same servers, alone and under `run`.

Every client runs in a network namespace that has only loopback, where the vendors' names lead to stand-ins.
"""

import hashlib

import format1
import pytest
from harness import TOOLS, installed
from island import PROGRAMS, Island

OPENAI = "https://api.openai.com/v1/chat/completions"
ANTHROPIC = "https://api.anthropic.com/v1/messages"
GATEWAY = "http://gateway.test/v1/chat/completions"
AZURE = "https://team.openai.azure.com/openai/deployments/m/chat/completions?api-version=1"
OLLAMA = "http://127.0.0.1:11434/api/chat"

MESSAGES = 'messages = [{"role": "user", "content": "Hello"}]\n'
SDKS = """
import anthropic, openai
print(openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content)
print(anthropic.Anthropic().messages.create(model="m", messages=messages, max_tokens=9).content[0].text)
"""
LITELLM = """
import asyncio, os, litellm
def show(answer):
    print(answer.choices[0].message.content)
show(litellm.completion("openai/m", messages))
show(asyncio.run(litellm.acompletion("anthropic/m", messages, max_tokens=9)))
os.environ["OPENAI_API_BASE"] = "http://gateway.test/v1"
show(litellm.completion("openai/m", messages))
"""
LANGCHAIN = """
from langchain_openai import ChatOpenAI
print("".join(part.content for part in ChatOpenAI(model="m").stream(messages)))
"""
NODE_SDKS = [OPENAI, AZURE, OPENAI, OPENAI, ANTHROPIC, OPENAI, ANTHROPIC, OLLAMA]
CLIENTS = {
    "python-sdks": ([TOOLS / "clients/bin/python", "-c", MESSAGES + SDKS], [OPENAI, ANTHROPIC]),
    "litellm": ([TOOLS / "litellm/bin/python", "-c", MESSAGES + LITELLM], [OPENAI, ANTHROPIC, GATEWAY]),
    "langchain": ([TOOLS / "langchain/bin/python", "-c", MESSAGES + LANGCHAIN], [OPENAI]),
    "node20": ([TOOLS / "node20/bin/node", PROGRAMS / "sdks.cjs"], NODE_SDKS),
    "node26": ([TOOLS / "node26/bin/node", PROGRAMS / "sdks.cjs"], NODE_SDKS),
}


@pytest.fixture
def island(tapstone):
    installed("frameworks")
    return Island(tapstone)


def recorded(tapstone):
    return [(entry["url"], entry["request_body"]) for entry in tapstone.objects("log") if entry["method"] == "POST"]


def hashed(requests):
    return [(asked["url"], "sha256:" + hashlib.sha256(asked["body"].encode()).hexdigest()) for asked in requests]


@pytest.mark.parametrize("client", CLIENTS)
def test_each_request_is_unchanged_and_recorded_and_then_replayed(tapstone, island, client):
    command, urls = CLIENTS[client]
    alone, expected = island(*command)
    assert [asked["url"] for asked in expected] == urls

    wrapped, requests = island.run("--", *command)
    assert (wrapped.stdout, requests) == (alone.stdout, expected)
    assert recorded(tapstone) == hashed(expected) and "tapstone: warning" not in wrapped.stderr
    tapstone("check", "--min-calls", len(urls), "--no-failures")

    replayed, requests = island.run("--replay", "ledger", "--", *command)
    assert (replayed.stdout, requests) == (alone.stdout, [])


def test_base_urls_that_the_user_set_lead_where_they_led(tapstone, island):
    command, _ = CLIENTS["node20"]
    # The AI SDK adds /v1 to this very address, and to no other.
    urls = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com", "OPENAI_API_BASE": "https://gateway.test/v1"}
    _, expected = island(*command, **urls)
    assert island.run("--", *command, **urls)[1] == expected and recorded(tapstone) == hashed(expected)
    assert not island.run("--replay", "ledger", "--", *command, **urls)[1]


@pytest.mark.parametrize("variable", ["GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"])
def test_a_server_is_believed_if_any_of_the_commands_clients_would_believe_it(island, variable):
    command, unset = ["--", "curl", "-sS", "-d", "{}", OPENAI], {"SSL_CERT_FILE": "", "NODE_EXTRA_CA_CERTS": ""}
    assert not island.run(*command, code=35, **unset)[1]
    assert island.run(*command, **unset, **{variable: "root.pem"})[1]


@pytest.mark.parametrize("node", ["node20", "node26"])
def test_a_node_program_works_as_it_does_alone_however_it_connects(tapstone, island, node):
    (tapstone.path / "own.cjs").write_text("globalThis.preloaded = true")
    command, options = [TOOLS / node / "bin/node", PROGRAMS / "node_ways.cjs"], {"NODE_OPTIONS": "--require ./own.cjs"}
    alone, expected = island(*command, **options)
    assert "own preload true" in alone.stdout and len(expected) == 12

    wrapped, requests = island.run("--", *command, **options)
    assert (wrapped.stdout, requests) == (alone.stdout, expected) and "refused ECONNREFUSED" in wrapped.stderr
    # An agent with roots of its own is left alone.
    assert sorted(recorded(tapstone)) == sorted(pair for pair in hashed(expected) if "own-roots" not in pair[0])

    # In a replay it is not, and its request has the answer of another.
    ignored = ["--ignore", "own-roots,global"]
    replayed, requests = island.run("--replay", "ledger", *ignored, "--", *command, **options)
    assert (replayed.stdout, requests) == (alone.stdout, [])


@pytest.mark.parametrize("client", ["python-sdks", "node20"])
def test_a_listener_on_ipv6_or_with_a_token_serves_every_client(tapstone, island, client):
    command, urls = CLIENTS[client]
    island.run("--listen", "[::1]:0", "--proxy-token", "letmein123", "--", *command)
    assert [url for url, _ in recorded(tapstone)] == urls


@pytest.mark.parametrize("variables", [{}, {"OPENAI_BASE_URL": "http://localhost/v1"}], ids=["unset", "local"])
def test_what_release_1_recorded_through_base_urls_replays_without_them(island, variables):
    script = MESSAGES + LANGCHAIN + 'print(ChatOpenAI(model="m").invoke(messages).content)'
    command = [TOOLS / "langchain/bin/python", "-c", script]
    original, requests = island(format1.binary(), "run", "--", *command, **variables)
    assert len(requests) == 2
    replayed, requests = island.run("--replay", "ledger", "--", *command)
    assert (replayed.stdout, requests) == (original.stdout, [])


def test_https_goes_through_a_replay_to_a_passed_host_but_a_model_call_does_not(island):
    curl = ["curl", "-sS", "--fail", "-d", "{}"]
    island.run("--", *curl, OPENAI)
    replay, rows = ["--replay", "ledger"], "https://gateway.test/rows"
    for flags, variables in [(["--pass", "gateway.test"], {}), ([], {"no_proxy": ".test"})]:
        _, requests = island.run(*replay, *flags, "--", *curl, rows, **variables)
        assert requests == [{"url": rows, "body": "{}"}]
        done, requests = island.run(
            *replay, *flags, "--", *curl, GATEWAY.replace("http", "https"), code=22, **variables
        )
        assert "MISS" in done.stderr and not requests
    for url, variables in [(rows, {}), ("https://api.openai.com/v1/files", {"no_proxy": "*"})]:
        assert not island.run(*replay, "--", *curl, url, code=22, **variables)[1]

    # The server's certificate is verified in the client's place.
    unrelated = island.home("ca", "path").stdout.strip()
    doubting = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], unrelated)
    done, requests = island.run(*replay, "--pass", "gateway.test", "--", *curl, rows, code=None, **doubting)
    assert done.returncode != 0 and "no trusted issuer" in done.stderr and not requests


def test_the_commands_own_https_server_keeps_its_certificate_in_a_replay(island):
    island.run("--", "curl", "-sS", "-d", "{}", OPENAI)
    script = """
    openssl s_server -quiet -www -naccept 1 -accept 127.0.0.1:8443 -cert origin.pem -key origin.key </dev/null &
    until grep -q ':20FB 00000000:0000 0A' /proc/net/tcp; do sleep 0.02; done
    curl -sS --cacert root.pem https://localhost:8443/
    """
    assert "s_server" in island.run("--replay", "ledger", "--", "sh", "-c", script)[0].stdout


@pytest.mark.parametrize(
    "command",
    [
        ["deno/bin/deno", "run", "--allow-net"],
        ["node20/bin/node", "--experimental-permission", "--allow-fs-read=ask.mjs"],
        ["node26/bin/node", "--permission", "--allow-net"],
    ],
    ids=["deno", "node20", "node26"],
)
def test_a_program_with_few_permissions_runs_and_is_recorded(tapstone, island, command):
    installed("agents")
    ask = f"console.log((await fetch('{OPENAI}', {{ method: 'POST', body: '{{\"model\":\"m\"}}' }})).status)"
    (tapstone.path / "ask.mjs").write_text(ask)
    flags = [flag.replace("ask.mjs", str(tapstone.path)) for flag in command[1:]]
    done, _ = island.run("--", TOOLS / command[0], *flags, "ask.mjs", NO_COLOR=1)
    assert done.stdout == "200\n" and [row["url"] for row in tapstone.objects("log", "--calls")] == [OPENAI]
