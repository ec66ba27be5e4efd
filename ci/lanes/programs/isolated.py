"""Runs a shell script beside servers on ports 80 and 443 of a new network namespace. [::1]:80 drops every packet."""

import fcntl
import http.server
import socket
import ssl
import struct
import subprocess
import sys
import threading
from pathlib import Path

SET_FLAGS, IS_UP = 0x8914, 1
# As /proc/net/tcp numbers them.
TIMERS = {"00": "none", "02": "keepalive"}


class Origin(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with Path("requests").open("a") as requests:
            print(self.command, self.path, file=requests)
        reached = f"{self.headers['Host']} at {self.connection.getsockname()[0]}"
        answer = f"{self.timer_of_client() if self.path == '/timer' else reached}\n"
        self.wfile.write(
            f"HTTP/1.1 200 OK\r\nContent-Length: {len(answer)}\r\nConnection: close\r\n\r\n{answer}".encode()
        )

    do_POST = do_GET

    def timer_of_client(self) -> str:
        # Until the request is acknowledged, the client's timer is the one for sending it again.
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
        timer = next(row[5][:2] for row in rows if row[1].endswith(f":{self.client_address[1]:04X}"))
        return TIMERS.get(timer, timer)


def serve(port: int, tls: ssl.SSLContext | None) -> None:
    server = http.server.ThreadingHTTPServer(("0.0.0.0", port), Origin)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main() -> int:
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", IS_UP))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem", "server.key")
    serve(80, None)
    serve(443, tls)
    Path("requests").write_text("")
    # A listener whose backlog is full ignores every further SYN.
    with socket.create_server(("::1", 80), family=socket.AF_INET6, backlog=0), socket.create_connection(("::1", 80)):
        return subprocess.run(["sh", "-c", sys.argv[1]]).returncode


sys.exit(main())
