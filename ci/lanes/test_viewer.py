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


ROUTES = """state overview entries conversations conversation transcript answer sessions comparison context secrets
secrets-in-rows find artifact exchange timing diff body bytes download verify state/../entries %65ntries""".split()


def fetch(tapstone, url, *flags):
    body, _, status = tapstone.run(
        "curl", "-s", "--path-as-is", "-w", "\n%{http_code}", *flags, url, code=None
    ).stdout.rpartition("\n")
    return int(status), body


def record_a_private_call(tapstone):
    serve = tapstone.serve(":1")
    body = {"model": "m", "messages": [{"role": "user", "content": "private words"}]}
    tapstone.run("curl", "-s", f"{serve.url}/api/chat?private", "-d", json.dumps(body))
    serve.stop()
    return tapstone.json("log")


def test_over_tls_each_link_gets_only_what_it_may(tapstone):
    call = record_a_private_call(tapstone)
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=team.test -addext subjectAltName=DNS:team.test"
    tapstone.run("openssl", *request.split(), "-keyout", "key.pem", "-out", "cert.pem")
    flags = ["--allow-remote", "--allow-host", "team.test", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    lasting = tapstone("ui", "--add-link", "team").stdout.strip()
    asked = f"?seq={call['seq']}&id={call['id']}&a={call['id']}&b={call['id']}&side=request&rows={call['seq']}"
    for is_restarted in [False, True]:
        viewer = tapstone.spawn(tapstone.binary, "ui", *flags)
        whole, site, port, totals = viewer.wait_for(r"(?s)((https://team\.test:(\d+))/\w+/).*(https://\S+)\n").groups()

        def get(url, port=port):
            return fetch(tapstone, url, "--cacert", "cert.pem", "--resolve", f"team.test:{port}:127.0.0.1")

        assert all("private words" in get(f"{link}entries")[1] for link in [whole, site + lasting])
        for route in ROUTES:
            for query in ["", asked, "?path=*private*", "?text=private", "?reveal=1"]:
                status, body = get(f"{totals}{route}{query}")
                assert (status == 200) == (route in ["state", "overview"] and not query), (route, query)
                assert "private" not in body and str(tapstone.ledger) not in body
            assert {get(f"{site}/{wrong}{route}{asked}")[0] for wrong in ["", "/", "0" * 32 + "/"]} == {403}
        assert fetch(tapstone, f"http://127.0.0.1:{port}{lasting}entries")[0] == 0
        if is_restarted:
            assert "team" in tapstone("ui", "--list-links").stdout
            tapstone("ui", "--revoke-link", "team")
            assert get(f"{site}{lasting}entries")[0] == 403
        viewer.stop()


def test_behind_a_reverse_proxy_nothing_is_served_in_clear(tapstone):
    record_a_private_call(tapstone)
    assert "never served in clear" in tapstone("ui", "--listen", "0.0.0.0:0", "--allow-remote", code=2).stderr
    # In a network of its own, loopback also gets an address that looks like another machine's.
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    script = f"""
        PATH=$PATH:/usr/sbin; ip link set lo up; ip address add 192.0.2.1/32 dev lo
        link=$({tapstone.binary} ui --add-link team)
        {tapstone.binary} ui --listen 0.0.0.0:8080 --allow-remote --allow-host team.test >/dev/null &
        trap "kill $!" EXIT
        get() {{
            at=$1; shift
            curl -s --retry 20 --retry-connrefused -o body -w '%{{http_code}} ' "$@" http://$at:8080${{link}}entries
        }}
        get 192.0.2.1 -H 'Host: team.test' -H 'X-Forwarded-Proto: https'
        get 127.0.0.1 -H 'Host: team.test'
        get 127.0.0.1 -H 'Host: team.test' -H 'X-Forwarded-Proto: http'
        get 192.0.2.1 -H 'Host: team.test'
        get 192.0.2.1 -H 'Host: localhost' -H 'X-Forwarded-Proto: https'
        get 192.0.2.1
    """
    assert tapstone.run(*unshare, "sh", "-ec", script).stdout.split() == ["200", "200", "403", "403", "403", "403"]
