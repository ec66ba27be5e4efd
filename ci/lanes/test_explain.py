"""Cache misses, the parts of the context and the queue: against stand-ins for each vendor, and against real Ollama."""

import concurrent.futures
import copy
import json
import os
import random
import threading
import time
import urllib.request

import pytest
from harness import installed
from programs.prompt_caches import Server
from prompts import Prompts

WORDS = "river stone lamp train paper cloud field glass bread chair north seven".split()
EDITS = ["tools", "key-order", "system", "message", "model", "settings"]
PLANTED = {
    "anthropic": [*EDITS, "expired", "unknown"],
    "bedrock": [*EDITS, "expired", "unknown"],
    "openai": [*EDITS, "expired", "unknown"],
    "gemini": [*EDITS[:-1], "expired", "unknown"],
    "deepseek": [*EDITS, "expired", "unknown"],
    "vllm": [*EDITS, "evicted", "unknown"],
    "llamacpp": [*EDITS, "evicted", "unknown"],
    "ollama": [*EDITS, "evicted", "window", "side-window", "unloaded"],
    "ollama-without-count": [*EDITS, "evicted", "window", "side-window", "unloaded"],
}
CAUSES = {edit: f"{edit}-changed" for edit in EDITS} | {"key-order": "tools-changed"}
CAUSES |= dict.fromkeys(["window", "side-window", "unloaded"], "reloaded")


def post(serve, path, body):
    with urllib.request.urlopen(serve.url + path, json.dumps(body).encode(), timeout=120) as response:
        return response.headers["X-Text"] or json.loads(response.read())


class Chat:
    def __init__(self, vendor, seed):
        self.vendor, self.random = vendor, random.Random(seed)
        self.model = {"anthropic": "claude-sonnet-4-5", "openai": "gpt-5"}.get(vendor, "m")
        schema = {"type": "object", "properties": {"path": {"type": "string"}}}
        self.tools = [(name, self.text(300), schema) for name in ["read", "mcp__git__log", "mcp__git__diff"]]
        self.system, self.turns, self.effort, self.window = f"Chat {seed}. {self.text(2500)}", [], "low", 65536

    def text(self, count):
        return " ".join(self.random.choices(WORDS, k=count))

    def request(self):
        functions = [{"name": name, "description": text, "parameters": schema} for name, text, schema in self.tools]
        if self.vendor == "anthropic":
            messages = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in self.turns]
            messages[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
            system = [{"type": "text", "text": self.system, "cache_control": {"type": "ephemeral"}}]
            body = {"model": self.model, "tools": functions, "system": system, "messages": messages}
            return "/v1/messages", body | {"thinking": {"type": self.effort}}
        if self.vendor == "bedrock":
            messages = [{"role": role, "content": [{"text": text}]} for role, text in self.turns]
            messages[-1]["content"].append({"cachePoint": {"type": "default"}})
            body = {"toolConfig": {"tools": [{"toolSpec": it} for it in functions]}, "system": [{"text": self.system}]}
            body |= {"messages": messages, "additionalModelRequestFields": {"effort": self.effort}}
            return f"/model/{self.model}/converse", body
        if self.vendor == "gemini":
            contents = [
                {"role": role.replace("assistant", "model"), "parts": [{"text": it}]} for role, it in self.turns
            ]
            body = {"tools": [{"functionDeclarations": functions}], "contents": contents}
            body |= {"systemInstruction": {"parts": [{"text": self.system}]}}
            return f"/v1beta/models/{self.model}:generateContent", body
        messages = [{"role": role, "content": text} for role, text in [("system", self.system), *self.turns]]
        tools = [{"type": "function", "function": it} for it in functions]
        body = {"model": self.model, "tools": tools, "messages": messages}
        if self.vendor.startswith("ollama"):
            return "/api/chat", body | {"stream": False, "think": self.effort, "options": {"num_ctx": self.window}}
        return "/v1/chat/completions", body | {"reasoning_effort": self.effort}

    def ask(self, serve):
        self.turns.append(("user", self.text(self.random.randrange(1200, 3000))))
        self.turns.append(("assistant", post(serve, *self.request())))

    def plant(self, what, server, serve):
        side = Chat(self.vendor, self.random.random())
        if what == "tools":
            self.tools.reverse()
        elif what == "key-order":
            self.tools = [(name, text, dict(reversed(schema.items()))) for name, text, schema in self.tools]
        elif what == "system":
            self.system = self.system.replace("river", "It is 10:42.", 1)
        elif what == "message":
            self.turns[2] = ("user", "(cleared)")
        elif what == "model":
            self.model = self.model.replace("sonnet", "haiku") + ("" if "claude" in self.model else "-mini")
        elif what == "settings":
            self.effort = "high"
        elif what == "window":
            self.window //= 2
        elif what in ("evicted", "side-window"):
            side.window //= 1 + (what == "side-window")
            side.ask(serve)
        elif what in ("unknown", "unloaded"):
            server.caches.clear()


@pytest.mark.parametrize("vendor", PLANTED)
def test_each_planted_cause_is_named_and_no_healthy_turn_is_warned_of(tapstone, vendor):
    installed("browser")
    with Server(vendor) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        serve = tapstone.serve(f":{server.server_port}", "-q")
        expected, waiting = {}, []
        for seed, what in enumerate(3 * [None, *PLANTED[vendor]]):
            chat = Chat(vendor, seed)
            for _ in range(5):
                chat.ask(serve)
            if what == "expired":
                waiting.append(chat)
                continue
            chat.plant(what, server, serve)
            chat.ask(serve)
            expected |= {server.answers - 1: CAUSES.get(what, what)} if what else {}
            chat.ask(serve)
        serve.stop()
        server.minutes += 120
        later = tapstone.spawn(
            "faketime",
            "-f",
            "+2h",
            tapstone.binary,
            "serve",
            "--listen",
            ":0",
            "-q",
            "--upstream",
            f":{server.server_port}",
            FAKETIME_DONT_FAKE_MONOTONIC=1,
        )
        later.port = int(later.wait_for(r"listening on http://127\.0\.0\.1:(\d+)\D")[1])
        for chat in waiting:
            chat.ask(later)
            expected[server.answers - 1] = "expired"
            chat.ask(later)
        calls = tapstone.ended(server.answers)
        server.shutdown()
    found = {number: call["cache_miss"] for number, call in enumerate(calls) if "cache-miss" in call["warnings"]}
    wrong = {number: (cause, found.get(number)) for number, cause in expected.items() if found.get(number) != cause}
    print(f"{vendor}: {len(expected) - len(wrong)} of {len(expected)} right, among {len(calls)} calls. Wrong: {wrong}")
    assert {number: cause for number, cause in found.items() if number not in expected} == {}
    assert len(wrong) <= len(expected) / 20
    misses = tapstone.json("stats")["cache_misses"]
    assert sum(waste["lost_tokens"] for waste in misses.values()) == sum(it["cache_lost_tokens"] or 0 for it in calls)


def ollama_chat(serve, messages, window=8192, **more):
    options = {"num_ctx": window, "num_predict": 8, "temperature": 0}
    return post(serve, "/api/chat", {"model": "smol", "messages": messages, "stream": False, "options": options} | more)


def test_real_ollama_with_a_clock_a_side_call_and_another_window(tapstone, ollama):
    serve = tapstone.serve(ollama.url)
    prompts = Prompts(31)
    messages = [{"role": "system", "content": "It is 10:41. " + prompts.text("prose", 1700)}]

    def turn(window=8192):
        messages.append({"role": "user", "content": prompts.text("prose", 60)})
        messages.append(ollama_chat(serve, messages, window)["message"])

    for _ in range(4):
        turn()
    messages[0]["content"] = messages[0]["content"].replace("10:41", "10:42")
    turn()
    turn()
    ollama_chat(serve, [{"role": "user", "content": "Give this chat a title."}])
    turn()
    turn()
    turn(4096)
    turn(4096)
    calls = tapstone.ended(11)
    causes = {number: call["cache_miss"] for number, call in enumerate(calls) if call["cache_miss"]}
    said = [tapstone("show", calls[number]["id"]).stdout for number in causes]
    print(*[line for shown in said for line in shown.splitlines() if "cache-miss" in line], sep="\n")
    assert causes == {4: "system-changed", 7: "evicted", 9: "reloaded"}
    assert "10:41" in said[0] and "10:42" in said[0] and calls[6]["id"][:8] in said[1] and "8192 to 4096" in said[2]


def test_real_ollama_counts_each_part_within_a_tenth_of_its_estimate(tapstone, ollama):
    serve = tapstone.serve(ollama.url)
    errors = []
    word = [{"role": "user", "content": "."}]
    answer = [{"role": "assistant", "content": "."}]
    one, three = (ollama_chat(ollama, it)["prompt_eval_count"] for it in [word, word + answer + word])
    one_word_message = (three - one) // 2
    for seed in range(500, 504 if "TAPSTONE_LONG_TESTS" in os.environ else 501):
        prompts = Prompts(seed)
        size = prompts.random.randrange

        def tool(name, prompts=prompts, size=size):
            fields = {word: {"type": "string", "description": prompts.text("prose", size(5, 25))} for word in WORDS[:3]}
            schema = {"type": "object", "required": WORDS[:1], "properties": fields}
            function = {"name": name, "description": prompts.text("prose", size(20, 90)), "parameters": schema}
            return {"type": "function", "function": function}

        tools = [tool(name) for name in ["read", "write", "mcp__git__log"]]
        call = {"function": {"name": "read", "arguments": {"river": "src/main.rs"}}}
        messages = [
            {"role": "system", "content": prompts.text("prose", size(200, 500))},
            {"role": "user", "content": prompts.text("prose", size(100, 300))},
            {"role": "assistant", "content": prompts.text("prose", size(100, 200)), "tool_calls": [call]},
            {"role": "tool", "content": prompts.text("code", size(200, 600))},
        ]
        whole = ollama_chat(serve, messages, tools=tools)["prompt_eval_count"]
        tapstone.ended(seed - 499)
        context = tapstone.json("show", "--context")["context"]
        assert sum(item["tokens"] for item in context) == whole
        for part, at in [("system", 0), ("user", 1), ("assistant", 2), ("tool-result", 3), ("tool", None)]:
            without = copy.deepcopy(messages)
            if at is not None:
                # The template fills in a missing system prompt, so that is left with one word.
                without[at : at + 1] = [{"role": "system", "content": "."}] if at == 0 else []
            truth = whole - ollama_chat(ollama, without, tools=[] if at is None else tools)["prompt_eval_count"]
            truth += one_word_message if at == 0 else 0
            errors.append((sum(it["tokens"] for it in context if it["part"] == part) / truth - 1, part, truth))
    print(*[f"{part}: {error:+.1%} of {truth}" for error, part, truth in errors], sep="\n")
    assert max(abs(error) for error, *_ in errors) <= 0.10


def test_real_ollama_gives_no_times_on_v1_and_the_wait_is_derived(tapstone, ollama):
    serve = tapstone.serve(ollama.url)

    def ask(text, tokens):
        body = {"model": "smol", "messages": [{"role": "user", "content": text}], "max_tokens": tokens}
        post(serve, "/v1/chat/completions", body)

    ask("Hi", 1)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, Prompts(1).text("prose", 1400), 20)
        time.sleep(0.3)
        ask("Hello", 2)
        slow.result()
    _, in_front, behind = sorted(tapstone.ended(3), key=lambda call: call["time"])
    assert behind["queued_behind"] == [in_front["id"]] and in_front["waited_micros"] is None
    assert behind["waited_micros"] > behind["duration_micros"] / 2
