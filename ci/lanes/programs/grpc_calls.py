"""`serve URL` is a gRPC server, with TLS or without. `ask URL` prints how each kind of call to it ends."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc


def refuse(_request: bytes, context: Any) -> None:
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no more")


def fail_midway(request: bytes, context: Any) -> Iterator[bytes]:
    yield request
    context.abort(grpc.StatusCode.DATA_LOSS, "lost")


def finish_first(requests: Iterator[bytes], _context: Any) -> Iterator[bytes]:
    yield next(requests)


def serve(address: str, is_secure: bool) -> None:
    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
        "FailMidway": grpc.unary_stream_rpc_method_handler(fail_midway),
        "FinishFirst": grpc.stream_stream_rpc_method_handler(finish_first),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("test.Calls", methods)])
    if is_secure:
        pair = (Path("origin.key").read_bytes(), Path("origin.pem").read_bytes())
        server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def ask(address: str, is_secure: bool) -> None:
    over = threading.Event()

    def unfinished() -> Iterator[bytes]:
        yield b"first"
        over.wait()

    channel = (
        grpc.secure_channel(address, grpc.ssl_channel_credentials()) if is_secure else grpc.insecure_channel(address)
    )
    calls: list[Callable[[], object]] = [
        lambda: len(channel.unary_unary("/test.Calls/Echo")(bytes(3_000_000))),
        lambda: channel.unary_unary("/test.Calls/Refuse")(b""),
        lambda: list(channel.unary_stream("/test.Calls/FailMidway")(b"some")),
        lambda: list(channel.stream_stream("/test.Calls/FinishFirst")(unfinished())),
    ]
    for call in calls:
        try:
            print(call())
        except grpc.RpcError as error:
            print(error.code().name, error.details())
    over.set()
    channel.close()


scheme, address = sys.argv[2].split("://")
(serve if sys.argv[1] == "serve" else ask)(address, scheme == "https")
