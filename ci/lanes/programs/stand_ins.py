"""Poses as the vendors, a gateway and Ollama on their usual ports, and appends each request to `requests.jsonl`."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TLS_PORT = 443
PLAIN_PORTS = [80, 11434]


def answer(path: str, text: str, is_stream: bool) -> dict[str, Any]:
    """One document that is a whole answer in the API that `path` belongs to."""
    message = {"role": "assistant", "content": text}
    common = {"id": "1", "model": "m"}
    if path.endswith("/api/chat"):
        return common | {"message": message, "done": True}
    if path.endswith("/messages"):
        content = [{"type": "text", "text": text}]
        usage = {"input_tokens": 3, "output_tokens": 2}
        return common | message | {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
    choice = {"index": 0, "delta" if is_stream else "message": message, "finish_reason": "stop"}
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
    return common | {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        scheme = "https" if isinstance(self.connection, ssl.SSLSocket) else "http"
        url = f"{scheme}://{self.headers['Host']}{self.path}"
        with open("requests.jsonl", "a") as log:
            log.write(json.dumps({"url": url, "body": body}) + "\n")

        path = self.path.split("?")[0]
        is_stream = path.endswith("/completions") and json.loads(body).get("stream")
        document = json.dumps(answer(path, f"from {self.headers['Host']}", is_stream))
        reply = f"data: {document}\n\ndata: [DONE]\n\n" if is_stream else document
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())


def main(handler: type[BaseHTTPRequestHandler] = Handler) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("origin.pem", "origin.key")
    for port in [TLS_PORT, *PLAIN_PORTS]:
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        if port == TLS_PORT:
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever).start()
    print("ready", flush=True)


if __name__ == "__main__":
    main()
