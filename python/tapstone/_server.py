"""The `tapstone fixture` process beside pytest, and the variables that lead clients to it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
import threading
from pathlib import Path
from typing import Any

#: Holds the variables as they were before, for the workers and other pytests that inherit ours.
OUTER = "PYTEST_TAPSTONE_OUTER"
SECONDS_TO_STOP = 10


class ServerError(Exception):
    """tapstone cannot be started, or has stopped."""


def find_binary() -> str:
    """The one that was installed with this package comes before any other on the path."""
    beside = shutil.which("tapstone", path=sysconfig.get_path("scripts"))
    found = os.environ.get("TAPSTONE_BINARY") or beside or shutil.which("tapstone")
    if not found:
        raise ServerError("the tapstone program is not on the path; install it, or name it in TAPSTONE_BINARY")
    return found


def set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def restore_variables() -> None:
    set_variables(json.loads(os.environ.pop(OUTER, "{}")))


class Server:
    """It stops when its stdin closes, so it never outlives pytest."""

    def __init__(self, folder: Path, flags: list[str], project: Path) -> None:
        self._lock = threading.Lock()
        # Opened for appending, since tapstone writes to it while we read.
        self._stderr = tempfile.TemporaryFile("a+b")
        self._heard = 0
        command = [find_binary(), "fixture", *flags, "--", str(folder)]
        try:
            # In a session of its own, Ctrl-C does not end it before the tests have been torn down.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                cwd=project,
                start_new_session=True,
            )
        except OSError as error:
            self._stderr.close()
            raise ServerError(f"cannot start {command[0]}: {error}") from None
        try:
            greeting = self._read()
        except ServerError:
            self.stop()
            raise
        #: Whether `tapstone run --drop-unused` has started pytest.
        self.drops_unused: bool = greeting["drops_unused"]
        variables = greeting["environment"]
        os.environ[OUTER] = json.dumps({name: os.environ.get(name) for name in variables})
        set_variables(variables)

    def ask(self, order: str, **members: object) -> Any:
        assert self._process.stdin
        with self._lock:
            # If it has gone, reading says why.
            with contextlib.suppress(OSError):
                self._process.stdin.write(json.dumps({"do": order, **members}).encode() + b"\n")
                self._process.stdin.flush()
            return self._read()

    def _read(self) -> Any:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            raise ServerError("\n".join(self.said()) or f"tapstone stopped with status {status}")
        return json.loads(line)

    def said(self) -> list[str]:
        """What it has printed since the last call."""
        self._stderr.seek(self._heard)
        text = self._stderr.read()
        self._heard += len(text)
        return [line.removeprefix("tapstone: ") for line in text.decode(errors="replace").splitlines()]

    def stop(self) -> None:
        restore_variables()
        try:
            self._process.communicate(timeout=SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            # A forked process still holds its stdin.
            self._process.kill()
            self._process.communicate()
        self._stderr.close()
