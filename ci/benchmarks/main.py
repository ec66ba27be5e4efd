"""Runs the named benchmarks, each in a folder that is removed afterwards."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import agents
import fixtures
import hostile
import ledgers
import masking
import traffic
from harness import TOOLS, Home

ALL = [traffic.fidelity, traffic.rate, traffic.latency, traffic.streams, traffic.ollama, traffic.large]
ALL += [ledgers.chat, agents.agents, ledgers.add, ledgers.viewer, ledgers.scale, hostile.hostile]
ALL += [fixtures.replay, masking.masking]
BY_NAME = {benchmark.__name__: benchmark for benchmark in ALL}

if unknown := set(sys.argv[1:]) - set(BY_NAME):
    sys.exit(f"no such benchmark: {', '.join(unknown)}; choose from {', '.join(BY_NAME)}")
for name in sys.argv[1:] or BY_NAME:
    if name == "rate" and "ISOLATED" not in os.environ:
        # claude-tap is somebody else's program, so it gets a network with only loopback.
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        again = [
            *unshare,
            "sh",
            "-c",
            'ip link set lo up && ISOLATED=1 exec "$@"',
            "-",
            sys.executable,
            "-B",
            __file__,
            name,
        ]
        subprocess.run(again, check=True)
        continue
    # Not under /tmp, which may be memory and would make every sync free.
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
        home = Home(Path(folder))
        try:
            for figure in BY_NAME[name](home):
                print(figure, flush=True)
        finally:
            home.close()
