"""Starting tapstone and the programs around it, with nothing of the caller's environment."""

import contextlib
import functools
import hashlib
import json
import os
import random
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

CI = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("TAPSTONE_CI_TOOLS", Path.home() / ".cache/tapstone-ci"))
PATIENCE = 120

T = TypeVar("T")


@functools.cache
def installed(tool: str) -> Path:
    subprocess.run([CI / "install", tool], check=True)
    return TOOLS / tool


def install_plugin(tool: str, folder: Path) -> Path:
    """Installs python/ into `folder`, as pip would for a user of the tool's Python."""
    flags = "-q --no-index --no-build-isolation --disable-pip-version-check --root-user-action=ignore".split()
    subprocess.run(
        [installed(tool) / "bin/pip", "install", *flags, "--target", folder, CI.parent / "python"], check=True
    )
    return folder


def sha256(content: str | bytes) -> str:
    return "sha256:" + hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def free_port() -> int:
    """Below the ports that the system gives to clients, one of which could take it before it is used."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def eventually(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.02)
    return found


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Running:
    process: "subprocess.Popen[bytes]"
    output: Path
    port: int = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def said(self) -> str:
        return self.output.read_text(errors="replace")

    def wait_for(self, pattern: str) -> re.Match[str]:
        def look() -> re.Match[str] | None:
            has_exited, found = self.process.poll() is not None, re.search(pattern, self.said())
            assert found or not has_exited, self.said()
            return found

        return eventually(pattern, look)

    def peak_memory(self) -> int:
        """The program's own code counts for at most 16 MiB, an idle release's size. A debug build has far more."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        peak, code = (int(status.split(name)[1].split()[0]) << 10 for name in ["VmHWM:", "RssFile:"])
        return peak - max(0, code - (16 << 20))

    def stop(self) -> str:
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(PATIENCE) == 0, self.said()
        return self.said()


class Home:
    """A home folder with a ledger in it. Calling it runs tapstone there."""

    def __init__(self, path: Path) -> None:
        self.path, self.ledger = path, path / "ledger"
        self.binary = os.environ["TAPSTONE_BINARY"]
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(path), "TAPSTONE_LEDGER": str(self.ledger)}
        self.environment |= {"TZ": "UTC", "LANG": "C.UTF-8", "OLLAMA_NO_CLOUD": "1"}
        self.started: list[Running] = []

    def __call__(self, *words: object, code: int | None = 0, **variables: object) -> "subprocess.CompletedProcess[str]":
        return self.run(self.binary, *words, code=code, **variables)

    def run(self, *words: object, code: int | None = 0, **variables: object) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run(
            list(map(str, words)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            timeout=PATIENCE,
            cwd=self.path,
            env=self.with_variables(variables),
        )
        assert code in (None, done.returncode), f"{words} gave {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def with_variables(self, variables: dict[str, object]) -> dict[str, str]:
        return self.environment | {name: str(value) for name, value in variables.items()}

    def spawn(self, *words: object, **variables: object) -> Running:
        # Two homes may share a folder, and neither must read what the other's programs said.
        with tempfile.NamedTemporaryFile("ab", prefix="output-", dir=self.path, delete=False) as file:
            process = subprocess.Popen(
                list(map(str, words)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self.path,
                env=self.with_variables(variables),
                start_new_session=True,
            )
        self.started.append(Running(process, Path(file.name)))
        return self.started[-1]

    def listening(self, *words: object, **variables: object) -> Running:
        running = self.spawn(*words, **variables)
        running.port = int(running.wait_for(r"listening on http://127\.0\.0\.1:(\d+)\D")[1])
        return running

    def serve(self, upstream: object, *flags: object, **variables: object) -> Running:
        return self.listening(self.binary, "serve", "--listen", ":0", "--upstream", upstream, *flags, **variables)

    def objects(self, *words: object, code: int = 0) -> list[Any]:
        return [json.loads(line) for line in self(*words, "--json", code=code).stdout.split("\n") if line]

    def json(self, *words: object) -> Any:
        return self.objects(*words)[0]

    def ended(self, count: int, *filters: object) -> list[Any]:
        def look() -> list[Any] | None:
            log = self.objects("log", *filters)
            return log if sum(entry.get("outcome") in ("complete", "failed") for entry in log) >= count else None

        return eventually(f"{count} exchanges end", look)

    def close(self) -> None:
        for running in self.started:
            if running.process.poll() is None:
                os.killpg(running.process.pid, signal.SIGKILL)
                running.process.wait()
