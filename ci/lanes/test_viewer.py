"""The web viewer in real browsers, and the terminal browser in tmux."""

import json
import os
from pathlib import Path

from harness import PATIENCE, TOOLS, eventually, installed

TESTS = Path(__file__).parent / "programs/viewer"


def test_in_chromium(tapstone, ollama):
    in_browser(tapstone, installed("browser"), [], [], OLLAMA=ollama.url)


def test_in_firefox(tapstone):
    """Firefox gets a network with only loopback. That leaves out Ollama, and the slowest tests are left out too."""
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    alone = [*unshare, "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "-"]
    chosen = ["--ignore", TESTS / "test_screens.py", "-k", "not forty and not axe and not owns_up"]
    in_browser(tapstone, installed("firefox"), alone, chosen, BROWSER="firefox")


def in_browser(tapstone, venv, wrapper, chosen, **variables):
    variables |= {"TAPSTONE_BINARY": tapstone.binary, "PYTHONPATH": TESTS.parent.parent}
    variables |= {"AXE": TOOLS / "axe/node_modules/axe-core/axe.min.js"}
    pytest = [venv / "bin/python", "-B", "-m", "pytest", "--confcutdir", TESTS, "--basetemp", "browser", TESTS]
    running = tapstone.spawn(*wrapper, *pytest, *chosen, **variables)
    assert running.process.wait(10 * PATIENCE) == 0, running.said()


def test_the_terminal_browser(tapstone, ollama):
    installed("browser")
    serve = tapstone.serve(ollama.url, "--policy", "fail-closed")

    def chat(model, text):
        body = {
            "model": model,
            "messages": [{"role": "user", "content": text}],
            "options": {"num_predict": 5, "num_thread": 1},
        }
        tapstone.run("curl", "-s", f"{serve.url}/api/chat", "-d", json.dumps(body))

    def tmux(*words):
        return tapstone.run("tmux", "-S", "tmux", *words).stdout

    def shows(*wanted, keys=(), but="\0"):
        tmux("send-keys", *keys) if keys else None

        def look():
            screen = tmux("capture-pane", "-p")
            return all(words in screen for words in wanted) and but not in screen

        eventually(f"{wanted} without {but}", look)

    chat("smol", "about herons")
    tmux("new-session", "-d", "-x", "100", "-y", "40", f"{tapstone.binary} tui; echo left with $?; sleep 60")
    try:
        shows("recording", "about herons")
        chat("absent", "clear \x1b[2J the screen")
        shows("404", "clear \\u{1b}[2J the screen")
        shows("about herons", keys=["j"])
        shows("verify", "stats", keys=["/"])
        shows("/api/chat  smol", keys=["HERO"], but="absent")
        shows("filter: HERO", keys=["Enter"], but="keep the list")
        shows("absent", keys=["/", "outcome:failed"], but="/api/chat  smol")
        shows("filter: HERO", keys=["Escape"])
        shows("recompute every hash", keys=["/", "ve"], but="stats")
        shows("chain      VERIFIED", keys=["Enter"])
        chat("absent", "漢" * 3000 + "THEEND")
        shows("about herons", keys=["Escape"], but="chain      VERIFIED")
        shows("absent", keys=["Escape"])
        shows("漢漢", keys=["g"])
        shows("THEEND", keys=["Space"] * 4)
        chat("smol", "Count to a hundred.")
        shows("/api/chat  smol  length-limit", keys=["g"])
        shows("· conversations", "[WARNING: length-limit] Count to", "[1 call FAILED] clear", keys=["c"])
        shows("totals", "about herons", keys=["G"])
        shows("Count to a hundred.", keys=["/", "warning:any"], but="FAILED")
        shows("FAILED", keys=["Escape"])
        shows("· exchanges", keys=["c"])
        shows("left with 0", keys=["q"])
    finally:
        tmux("kill-server")
