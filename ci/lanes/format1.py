"""Commit 1aec90a, taken from git and built with the dependencies that the checkout has already compiled."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import CI, TOOLS

COMMIT = "1aec90a01cf42043dfe9626ecdd848f9cea4b371"
ROOT = CI.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
KEPT = TOOLS / f"format1-{COMMIT[:7]}"


def extract(folder: Path) -> Path:
    """Writes commit 1aec90a's files into a new folder."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, (
        f"Commit {COMMIT[:7]} is not in this clone. If the clone is shallow, run `git fetch --unshallow`.\n"
        f"{archive.stderr.decode()}"
    )
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@functools.cache
def new_wrapper(workspace: Path) -> Path:
    """The path of a wrapper is part of the name of what Cargo builds, and this one is new for each copy."""
    wrapper = Path(tempfile.mkdtemp(prefix=f"{workspace.name}-", dir=TOOLS)) / "env"
    atexit.register(shutil.rmtree, wrapper.parent)
    wrapper.symlink_to("/usr/bin/env")
    return wrapper


def cargo(workspace: Path, output: Path, *words: str) -> "subprocess.CompletedProcess[str]":
    """Runs Cargo with the checkout's compiled dependencies. What it makes goes to `output`, never to the checkout."""
    environment = os.environ | {"CARGO_BUILD_BUILD_DIR": TARGET, "CARGO_TARGET_DIR": output}
    # Cargo names a crate's files by its place in its workspace, so a copy would overwrite the checkout's.
    environment["RUSTC_WORKSPACE_WRAPPER"] = new_wrapper(workspace)
    return subprocess.run(["cargo", *words], cwd=workspace, env=environment, capture_output=True, text=True)


@functools.cache
def binary() -> Path:
    kept = KEPT / "tapstone"
    if not kept.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=KEPT) as scratch:
            source, output = extract(Path(scratch, "source")), Path(scratch, "output")
            done = cargo(source, output, "build", "--locked", "--features", "full")
            assert done.returncode == 0, done.stderr
            # Cargo's file is a hard link into the checkout's target folder, so a copy of it is kept.
            Path(shutil.copy(output / "debug/tapstone", scratch)).rename(kept)
    return kept
