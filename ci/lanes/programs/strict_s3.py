"""An S3 server in memory that enforces two vendors' documented rules.

With Object Lock, AWS refuses a PUT that has no checksum. Google Cloud Storage has no request that deletes
several objects.
"""

import base64
import hashlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

NEEDS_CHECKSUM = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put requests with Object Lock parameters"


class Store(ThreadingHTTPServer):
    def __init__(self, is_locked: bool) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.is_locked = is_locked
        self.is_down = False
        self.objects: dict[str, bytes] = {}
        self.parts: dict[str, bytes] = {}
        self.methods: list[str] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Store

    def handle_any(self) -> None:
        url = urlsplit(self.path)
        key, query = unquote(url.path).removeprefix("/bucket").lstrip("/"), dict(parse_qsl(url.query, True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.methods.append(self.command)
        self.extra = {"ETag": '"1"', "Last-Modified": "Tue, 01 Dec 2026 00:00:00 GMT"}
        status, answer = self.answer(key, query, body)
        self.send_response(status)
        for name, value in (self.extra | {"Content-Length": str(len(answer))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_POST = do_DELETE = handle_any

    def answer(self, key: str, query: dict[str, str], body: bytes) -> tuple[int, bytes]:
        objects, parts = self.server.objects, self.server.parts
        if self.server.is_down:
            return 403, b"<Error><Code>AccessDenied</Code></Error>"
        if self.command == "PUT":
            return self.put(key, query, body)
        if self.command == "GET" and not key:
            return 200, self.listing(query.get("prefix", ""))
        if self.command == "GET":
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.extra["Content-Range"] = f"bytes {first}-{last}/{len(objects[key])}"
            return 206, objects[key][first : last + 1]
        if self.command == "DELETE":
            (parts if "uploadId" in query else objects).pop(key, None)
            return 204, b""
        if "uploads" in query:
            parts[key] = b""
            return 200, b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        if "uploadId" in query:
            objects[key] = parts.pop(key)
            return 200, b"<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"
        return 400, b"<Error><Code>NotImplemented</Code></Error>"

    def put(self, key: str, query: dict[str, str], body: bytes) -> tuple[int, bytes]:
        checksum = base64.b64encode(hashlib.sha256(body).digest()).decode()
        if self.server.is_locked and self.headers["x-amz-checksum-sha256"] != checksum:
            return 400, f"<Error><Code>InvalidRequest</Code><Message>{NEEDS_CHECKSUM}</Message></Error>".encode()
        self.extra["x-amz-checksum-sha256"] = checksum
        if "uploadId" in query:
            self.server.parts[key] += body
        else:
            self.server.objects[key] = body
        return 200, b""

    def listing(self, prefix: str) -> bytes:
        time = "<LastModified>2026-12-01T00:00:00Z</LastModified>"
        found = [(key, len(body)) for key, body in sorted(self.server.objects.items()) if key.startswith(prefix)]
        items = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{size}</Size>{time}</Contents>" for key, size in found
        )
        return f"<ListBucketResult>{items}</ListBucketResult>".encode()

    def log_message(self, *_: object) -> None:
        pass
