"""Stands in for eight servers' prompt caches, as their makers describe them. A word is a token."""

import json
import os
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MICROS_A_TOKEN = 700


@dataclass
class Cache:
    """`lifetime` is in minutes. A server with `slots` keeps only that many prompts, and counts in steps of `step`."""

    lifetime: float
    step: int = 1
    slots: int | None = None
    needs_whole_entry: bool = False
    entries: list[tuple[list[str], float]] = field(default_factory=list)

    def read(self, tokens: list[str], ends: list[int], now: float) -> int:
        self.entries = [(kept, used) for kept, used in self.entries if now - used < self.lifetime]
        shared = [(len(os.path.commonprefix([kept, tokens])), len(kept)) for kept, _ in self.entries]
        hit = max((count for count, whole in shared if count == whole or not self.needs_whole_entry), default=0)
        self.entries += [(tokens[:end], now) for end in (ends if self.needs_whole_entry else [len(tokens)])]
        self.entries = self.entries[-(self.slots or 40) :]
        return hit // self.step * self.step


def new_cache(vendor: str) -> Cache:
    return {
        "anthropic": Cache(5, needs_whole_entry=True),
        "bedrock": Cache(5, needs_whole_entry=True),
        "openai": Cache(10, step=128),
        "gemini": Cache(10, step=64),
        "deepseek": Cache(90, needs_whole_entry=True),
        "vllm": Cache(1e9, step=16, slots=1),
    }.get(vendor, Cache(1e9, slots=1))


def words(value: Any) -> list[str]:
    if isinstance(value, dict):
        kept = [(key, inner) for key, inner in value.items() if key not in ("cache_control", "cachePoint")]
        return [word for key, inner in kept for word in [key, *words(inner)]]
    if isinstance(value, list):
        return [word for inner in value for word in words(inner)]
    return [] if value is None else str(value).split()


def prompt(request: dict[str, Any]) -> tuple[list[str], list[int]]:
    """Returns the tokens in the server's order, and where each cache marker is."""
    tools = request.get("tools") or request.get("toolConfig")
    setting = [request.get(key) for key in ("thinking", "reasoning_effort", "think", "additionalModelRequestFields")]
    start = words([tools, request.get("system") or request.get("systemInstruction")])
    tokens = start + words([setting, request.get("messages") or request["contents"]])
    return tokens, [len(start), len(tokens)]


def answer(vendor: str, text: str, total: int, read: int, load: int) -> dict[str, Any]:
    message = {"role": "assistant", "content": text}
    chat = {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    counts = {"prompt_tokens": total, "completion_tokens": 9}
    nanos = 1000 * MICROS_A_TOKEN * (total - read)
    ollama = {"message": message, "done": True, "done_reason": "stop", "prompt_eval_count": total, "eval_count": 9}
    ollama |= {"load_duration": load, "prompt_eval_duration": nanos, "eval_duration": 10**8}
    ollama |= {"total_duration": load + nanos + 10**8}
    anthropic = {"cache_read_input_tokens": read, "cache_creation_input_tokens": total - read}
    bedrock = {"cacheReadInputTokens": read, "cacheWriteInputTokens": total - read}
    gemini = {"promptTokenCount": total, "candidatesTokenCount": 9} | (
        {"cachedContentTokenCount": read} if read else {}
    )
    timings = {
        "cache_n": read,
        "prompt_n": total - read,
        "prompt_ms": nanos / 1e6,
        "predicted_n": 9,
        "predicted_ms": 99,
    }
    answers: dict[str, dict[str, Any]] = {
        "anthropic": {
            "type": "message",
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 0, "output_tokens": 9} | anthropic,
        },
        "bedrock": {
            "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
            "stopReason": "end_turn",
            "usage": {"inputTokens": 0, "outputTokens": 9} | bedrock,
        },
        "gemini": {
            "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}],
            "usageMetadata": gemini,
        },
        "deepseek": chat | {"usage": counts | {"prompt_cache_hit_tokens": read}},
        "llamacpp": chat | {"usage": counts, "timings": timings},
        "ollama": ollama | {"prompt_eval_cached_count": read},
        "ollama-without-count": ollama,
    }
    return answers.get(vendor, chat | {"usage": counts | {"prompt_tokens_details": {"cached_tokens": read}}})


class Server(ThreadingHTTPServer):
    """The test sets `minutes`, which is the server's clock, and may empty `caches`."""

    def __init__(self, vendor: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.vendor, self.minutes, self.answers = vendor, 0.0, 0
        self.caches: dict[str, Cache] = {}
        self.windows: dict[str, Any] = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    server: Server

    def do_POST(self) -> None:
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = request.get("model", self.path)
        is_loaded = model in server.caches and server.windows[model] == request.get("options")
        if not is_loaded:
            server.caches[model], server.windows[model] = new_cache(server.vendor), request.get("options")
        tokens, ends = prompt(request)
        read = server.caches[model].read(tokens, ends, server.minutes)
        server.answers += 1
        text = f"This is answer number {server.answers}, which no other call has had."
        body = json.dumps(answer(server.vendor, text, len(tokens), read, 10**7 if is_loaded else 2 * 10**9)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Text", text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
