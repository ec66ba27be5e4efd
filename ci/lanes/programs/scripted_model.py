"""Poses as a model that calls tools. `requests.jsonl` gets each request, who truly sent it, and the declared counts."""

import json
import os
import random
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import stand_ins

# What the coding agent is told to run, one after the other, for each task.
COMMANDS = ["cat notes.txt", "ls missing-folder", "echo done > result.txt"]
WORDS = "river stone lamp train paper cloud field glass bread chair north seven".split()
LOG = threading.Lock()
PROMPTS: list[str] = []


def sentence() -> str:
    return " ".join(random.choices(WORDS, k=10))


def call_id() -> str:
    return f"call_{random.getrandbits(64):016x}"


def cached_characters(request: dict[str, Any]) -> int:
    """A prefix cache, which loses everything at the third request that has the words in the file `forget-on`."""
    prompt = json.dumps([request.get(key) for key in ["tools", "instructions", "system", "input", "messages"]])
    words = Path("forget-on").read_text() if os.path.exists("forget-on") else "\0"
    is_forgotten = words in prompt and sum(words in earlier for earlier in PROMPTS) == 2
    shared = max((len(os.path.commonprefix([prompt, earlier])) for earlier in PROMPTS), default=0)
    PROMPTS.append(prompt)
    return 0 if is_forgotten else int(shared / len(prompt) * len(json.dumps(request, separators=(",", ":"))) * 0.99)


def chat_events(request: dict[str, Any], counts: dict[str, int]) -> list[Any]:
    """A tool call for each question, and an answer for each result."""
    delta: dict[str, Any] = {"role": "assistant", "content": sentence()}
    if request["messages"][-1]["role"] == "user":
        function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
        delta = {
            "role": "assistant",
            "tool_calls": [{"index": 0, "id": call_id(), "type": "function", "function": function}],
        }
    usage = {"prompt_tokens": counts["input"], "completion_tokens": counts["output"]}
    usage |= {"total_tokens": counts["input"] + counts["output"]}
    details = {"prompt_tokens_details": {"cached_tokens": counts["cached"]}}
    common = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choice = {"index": 0, "delta": delta, "finish_reason": "stop"}
    return [common | {"choices": [choice]}, common | {"choices": [], "usage": usage | details}, "[DONE]"]


def response_events(request: dict[str, Any], counts: dict[str, int]) -> list[Any]:
    last_question = max(at for at, item in enumerate(request["input"]) if item.get("role") == "user")
    step = sum(item.get("type") == "function_call_output" for item in request["input"][last_question:])
    item: dict[str, Any] = {"type": "message", "role": "assistant", "id": f"msg_{call_id()}"}
    item["content"] = [{"type": "output_text", "text": sentence()}]
    if step < len(COMMANDS):
        item = {"type": "function_call", "call_id": call_id(), "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": COMMANDS[step]})
    usage: dict[str, Any] = {"input_tokens": counts["input"], "output_tokens": counts["output"]}
    usage |= {"total_tokens": counts["input"] + counts["output"]}
    usage |= {"input_tokens_details": {"cached_tokens": counts["cached"]}}
    response = {"id": f"resp_{call_id()}", "model": "m"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"status": "completed", "usage": usage}},
    ]


def message_events(request: dict[str, Any], counts: dict[str, int]) -> list[Any]:
    usage = {"input_tokens": counts["input"], "output_tokens": counts["output"]}
    message = {"id": f"msg_{call_id()}", "type": "message", "role": "assistant", "model": request["model"]}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": sentence()}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def framed(event: Any) -> bytes:
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


MAKERS = {"responses": response_events, "completions": chat_events, "messages": message_events}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        make = MAKERS.get(self.path.split("?")[0].rsplit("/", 1)[1])
        if not make:
            return self.send_error(404)
        counts = {"input": len(body) // 4, "output": random.randrange(5, 50), "cached": 0}
        with LOG, open("requests.jsonl", "a") as log:
            counts["cached"] = cached_characters(json.loads(body)) // 4
            log.write(json.dumps({"body": body, "sender": self.headers["X-Truth"], **counts}) + "\n")
        events = make(json.loads(body), counts)
        # The users' calls then overlap.
        time.sleep(random.random() / 20)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for data in map(framed, events):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        # Clients hang up after the last event, and do not wait for this.
        time.sleep(0.05)
        self.wfile.write(b"0\r\n\r\n")


if __name__ == "__main__":
    stand_ins.main(Handler)
