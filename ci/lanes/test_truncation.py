"""Warnings against a real Ollama. A call lost input if the same request has more tokens in a large window."""

import json
import os
import random
import urllib.request

import pytest
import shallow_model
from prompts import KINDS, Prompts
from shallow_model import post

WINDOW = 256
LARGE = 2048
SEED = int(os.environ.get("TAPSTONE_SEED", "1"))
TRUNCATION = {"prompt-cut", "history-dropped"}


def native(url, request, window):
    options = {"num_predict": 4, "temperature": 0} | ({"num_ctx": window} if window else {})
    answer = post(f"{url}/api/chat", request | {"model": "narrow", "stream": False, "options": options})
    return answer["prompt_eval_count"], answer["message"]["content"]


def compatible(url, request, _):
    answer = post(f"{url}/v1/chat/completions", request | {"model": "narrow", "max_tokens": 4, "temperature": 0})
    return answer["usage"]["prompt_tokens"], answer["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def narrow(ollama):
    shallow_model.create(ollama.url, ollama.folder / "downloads", "narrow", WINDOW)


def send_all(prompts, send):
    """Separate requests, then conversations that carry the model's own answers."""
    sent = []
    for _ in range(24):
        request = prompts.request(WINDOW)
        sent.append((request, send(request)[0]))
    for kind in prompts.random.sample(KINDS, 2):
        messages = []
        for _ in range(6):
            messages = [*messages, {"role": "user", "content": prompts.text(kind, prompts.random.uniform(40, 100))}]
            count, answer = send({"messages": messages})
            sent.append(({"messages": messages}, count))
            messages = [*messages, {"role": "assistant", "content": answer}]
    return sent


def test_nine_in_ten_calls_that_lost_input_are_marked_and_no_other(tapstone, ollama, narrow):
    sent, marked, passed = [], [], []
    ways = [(native, WINDOW, []), (compatible, None, []), (compatible, None, ["--ask-ollama"])]
    # Each round has a ledger of its own, so that none learns from another.
    for n, (endpoint, window, flags) in enumerate(ways * 2):
        ledger = tapstone.path / f"ledger-{n}"
        serve = tapstone.serve(ollama.url, *flags, TAPSTONE_LEDGER=ledger)
        sent += send_all(
            Prompts(SEED * 10 + n), lambda request, to=serve.url, at=endpoint, w=window: at(to, request, w)
        )
        serve.stop()
        for row in tapstone.objects("log", "--ledger", ledger):
            marked.append(bool(TRUNCATION & set(row["warnings"])))
            alone = ["--since", row["time"], "--until", row["time"], "--ledger", ledger]
            passed.append(not marked[-1] and tapstone("check", "--no-truncation", *alone, code=None).returncode == 0)
    whole = [native(ollama.url, request, LARGE)[0] for request, _ in sent]

    lost = [all_of_it > count for (_, count), all_of_it in zip(sent, whole, strict=True)]
    found = sum(is_marked and has_lost for is_marked, has_lost in zip(marked, lost, strict=True))
    print(f"{len(sent)} calls, {sum(lost)} lost input, {found} of those marked, {sum(marked) - found} others marked")
    wrongly = sum(has_passed and has_lost for has_passed, has_lost in zip(passed, lost, strict=True))
    print(f"{sum(passed)} pass --no-truncation, and {wrongly} of those lost input")
    assert wrongly == 0 and sum(passed) > (len(sent) - sum(lost)) / 2
    assert len(sent) >= 100 and 30 < sum(lost) < len(sent) - 30
    assert sum(marked) == found >= 0.9 * sum(lost)


def test_weights_times_reloads_and_a_cut_embedding(tapstone, ollama, narrow):
    serve = tapstone.serve(ollama.url, "--ask-ollama")
    request = {"messages": [{"role": "user", "content": "Hello"}]}
    for window in [None, 512]:
        native(serve.url, request, window)
    for words in [100, 900]:
        post(
            f"{serve.url}/api/embed",
            {"model": "minilm", "input": " ".join(random.Random(1).choices(["river", "stone"], k=words))},
        )
    serve.wait_for("embedding-cut")
    serve.stop()
    first, second, short, long = tapstone.objects("log")
    with urllib.request.urlopen(f"{ollama.url}/api/tags") as answer:
        digests = {model["name"]: model["digest"] for model in json.load(answer)["models"]}
    assert [row["model_digest"] for row in (second, long)] == [digests["narrow:latest"], digests["minilm:latest"]]
    assert (first["context_window"], second["context_window"], second["gpu_percent"]) == (WINDOW, 512, 0)
    assert "model-reloaded" in second["warnings"] and (short["warnings"], long["warnings"]) == ([], ["embedding-cut"])
    parts = [second[f"{part}_micros"] for part in ["waited", "load", "prompt", "generation"]]
    assert 0.5 * second["duration_micros"] < sum(parts) <= second["duration_micros"]
