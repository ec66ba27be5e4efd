"""The web viewer in a real browser, and the terminal browser in tmux."""

import json
from pathlib import Path

from harness import eventually, installed


def test_in_chromium(tapstone, ollama):
    tests = Path(__file__).parent / "programs/test_browser.py"
    python, lanes = installed("browser") / "bin/python", Path(__file__).parent
    variables = {"TAPSTONE_BINARY": tapstone.binary, "OLLAMA": ollama.url, "PYTHONPATH": lanes}
    tapstone.run(python, "-B", "-m", "pytest", "--noconftest", "--basetemp", "browser", tests, **variables)


def test_the_terminal_browser(tapstone, ollama):
    installed("browser")
    serve = tapstone.serve(ollama.url, "--policy", "fail-closed")

    def chat(model, text):
        body = {"model": model, "messages": [{"role": "user", "content": text}], "options": {"num_predict": 5}}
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
        shows("left with 0", keys=["q"])
    finally:
        tmux("kill-server")
