"""A real Ollama and its real clients. These assert the evidence, never the model's words."""

import hashlib
import http.client
import json
import signal

from harness import eventually, free_port

ENDLESS = "Count: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,"
SDK = """
import ollama
print("".join(part.message.content for part in ollama.chat(
    "smol", [{"role": "user", "content": "Hello"}], stream=True, options={"num_predict": 12})), end="")
assert len(ollama.embed("minilm", ["one", "two"]).embeddings) == 2
"""


def generate(**more):
    return json.dumps({"model": "smol", "prompt": ENDLESS, "raw": True, "options": {"temperature": 0} | more})


def test_the_cli_the_sdk_and_curl_are_recorded_and_any_changed_byte_is_found(tapstone, ollama, python):
    serve = tapstone.serve(ollama.url)
    printed = tapstone.run(ollama.cli, "run", "--nowordwrap", "smol", "Say hi in one word.", OLLAMA_HOST=serve.url)
    tapstone.ended(1, "--path", "/api/generate")
    assert tapstone.json("show", "last")["text"].strip() in printed.stdout

    printed = tapstone.run(python, "-c", SDK, OLLAMA_HOST=serve.url)
    tapstone.ended(1, "--path", "/api/embed")
    chat, embed = tapstone.json("show", "last~1"), tapstone.json("show", "last")
    assert (chat["text"], chat["model"], chat["outcome"]) == (printed.stdout, "smol", "complete")
    assert chat["input_tokens"] > 0 and 0 < chat["output_tokens"] <= 12
    assert embed["call"]["embeddings"] == {"count": 2, "dimensions": 384}

    sent = generate(num_predict=8)
    got = tapstone.run("curl", "-sS", f"{ollama.url}/api/generate", "-d", sent, http_proxy=serve.url).stdout
    serve.stop()
    assert (tapstone("cat", "last", "request").stdout, tapstone("cat", "last", "response").stdout) == (sent, got)
    assert tapstone.json("show", "last")["response_body"] == "sha256:" + hashlib.sha256(got.encode()).hexdigest()

    tapstone("verify", "--complete")
    evidence = [path for path in tapstone.ledger.rglob("*") if path.is_file() and "cache" not in path.parts[-2:]]
    assert len(evidence) == 4
    for path in evidence:
        original, middle = path.read_bytes(), path.stat().st_size // 2
        path.write_bytes(original[:middle] + bytes([original[middle] ^ 1]) + original[middle + 1 :])
        tapstone("verify", code=1)
        path.write_bytes(original)


def test_the_first_token_arrives_while_the_model_is_still_generating(tapstone, ollama):
    serve = tapstone.serve(ollama.url, "--policy", "fail-closed")
    connection = http.client.HTTPConnection("127.0.0.1", serve.port, timeout=120)
    connection.request("POST", "/api/generate", generate(num_predict=1900))
    assert json.loads(connection.getresponse().readline())["done"] is False
    assert [entry["outcome"] for entry in tapstone.objects("log")] == ["open"]
    connection.close()


def test_ctrl_c_stops_generation_and_leaves_the_prefix_with_a_failed_ending(tapstone, ollama):
    serve, finished = tapstone.serve(ollama.url), ollama.log().count('"/api/generate"')
    curl = tapstone.spawn("curl", "-sSN", f"{serve.url}/api/generate", "-d", generate(num_predict=1900))
    curl.wait_for(r"(.*\n){3}")
    curl.process.send_signal(signal.SIGINT)
    curl.process.wait()
    tapstone.ended(1)
    eventually("Ollama ends the request", lambda: ollama.log().count('"/api/generate"') > finished)
    shown, kept = tapstone.json("show", "last"), tapstone("cat", "last", "response").stdout
    assert shown["outcome"] == "failed" and shown["events"][-1]["collection_status"] == "COLLECTION_FAILED"
    assert kept.startswith(curl.said()) and '"done":true' not in kept and kept.count("\n") < 500
    serve.stop()
    tapstone("verify")


def test_clients_print_why_the_upstream_cannot_be_reached(tapstone, ollama, python):
    serve = tapstone.serve(f"127.0.0.1:{free_port()}")
    assert "connection refused" in tapstone.run(python, "-c", SDK, code=1, OLLAMA_HOST=serve.url).stderr
    for sdk in ["openai.OpenAI", "anthropic.Anthropic"]:
        url = serve.url + ("/v1" if "openai" in sdk else "")
        ask = f"import {sdk.split('.')[0]}; {sdk}(base_url='{url}', api_key='x', max_retries=0).models.list()"
        assert "connection refused" in tapstone.run(python, "-c", ask, code=1).stderr
    # The CLI starts with HEAD, whose answer has no body to print, so the cause is in our own output.
    tapstone.run(ollama.cli, "list", code=1, OLLAMA_HOST=serve.url)
    serve.wait_for("HEAD .* cannot reach")


def test_in_front_of_ollama_a_call_gets_its_digest_and_window_unasked(tapstone, ollama):
    path = f"{ollama.cli.parent}:{tapstone.environment['PATH']}"
    front = tapstone.listening(
        tapstone.binary, "ollama", "--listen", ":0", PATH=path, OLLAMA_MODELS=ollama.folder / "models"
    )
    for host, request in [("127.0.0.1", json.dumps({"model": "smol"})), ("localhost", generate(num_predict=1))]:
        tapstone.run("curl", "-sSf", f"http://{host}:{front.port}/api/generate", "-d", request)
    eventually("both are known", lambda: [bool(row["model_digest"]) for row in tapstone.objects("log")] == [True] * 2)
    assert all(row["context_window"] > 0 for row in tapstone.objects("log"))
    front.stop()
