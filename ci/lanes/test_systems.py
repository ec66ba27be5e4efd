"""macOS and Windows, as far as Linux reaches them: a type check of both, and the Windows build under Wine."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CI, Home, eventually, free_port, is_listening
from test_proofs import ask, model  # noqa: F401 (a fixture)

ROOT = CI.parent
ZSTD_MAGIC = bytes.fromhex("28b52ffd")
SERVER = "/usr/lib/wine/wineserver64"
PROXY_SETTINGS = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Internet Settings"

# The end-to-end tests that run against the Windows build. Each start of it takes a third of a second under Wine, so
# the others, which start it thousands of times, are left to a real Windows.
TESTED = ["relay::", "frozen::each_verifies", "frozen::each_can_be", "erasure::an_erasure_excuses"]
# Those among them that cannot run there.
CANNOT_RUN = [
    # Under Wine, a connection that we reset reaches the other side as a plain close.
    "relay::a_client_that_hangs_up_stops_the_upstream_and_leaves_the_prefix",
    "relay::a_cut_body_stays_cut_and_a_reset_stays_a_reset",
]


def test_the_workspace_is_clean_for_macos_and_for_msvc():
    done = subprocess.run([CI / "cross", "check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """A script that runs the Windows build."""
    folder = tmp_path_factory.mktemp("wine")
    built = Path(
        subprocess.run([CI / "cross", "windows"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    )
    for file in [built, built.with_name("bcryptprimitives.dll")]:
        shutil.copy(file, folder)
    (folder / "tapstone").symlink_to(CI / "other-systems/under-wine")
    (folder / "prefix").mkdir()
    # Wine's own services keep the streams of the first program open, so that one has no pipes.
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    environment = {"WINEPREFIX": folder / "prefix", "HOME": folder, "PATH": os.environ["PATH"]}
    subprocess.run([SERVER, "--persistent"], env=environment, **quiet)
    try:
        subprocess.run([folder / "tapstone", "--version"], env=environment, timeout=300, **quiet)
        yield folder / "tapstone"
    finally:
        subprocess.run([SERVER, "--kill"], env=environment, **quiet)


@pytest.fixture
def windows(program, tmp_path):
    """The same home as the fixture `tapstone`, with the other build."""
    home = Home(tmp_path)
    home.binary = program
    yield home
    home.close()


def exe(windows):
    return f"Z:{windows.binary}.exe".replace("/", "\\")


def test_the_end_to_end_tests(program):
    skips = [f"--skip={name}" for name in CANNOT_RUN]
    command = ["cargo", "test", "--workspace", "--test", "e2e", "--", *TESTED, *skips]
    environment = os.environ | {"TAPSTONE_TESTED": program}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"test {module}" in done.stdout for module in TESTED)


@pytest.mark.parametrize(("mode", "cases"), [("forward", 42), ("reverse", 40)])
def test_traffic_is_unaltered(windows, tapstone, mode, cases):
    port = free_port()
    serve = windows.serve(f"127.0.0.1:{port}", "--quiet")
    flags = f"--mode {mode} --proxy 127.0.0.1:{serve.port} --origin-port {port} --patience 3"
    check = [sys.executable, CI / "wirecheck.py", *flags.split()]
    report = windows.run(*check, code=None).stdout
    passed = re.findall(r"(?m)^pass +\w+ +(\S+)", report)
    # Under load, Wine 8 seems to drop an answer that comes together with the close of a socket that we half closed.
    for _ in range(5):
        if (
            "client-half-close" not in passed
            and windows.run(*check, "--only=client-half-close", code=None).returncode == 0
        ):
            passed.append("client-half-close")
    assert len(passed) == cases, report
    assert f'$env:OLLAMA_HOST = "{serve.url}"' in serve.stop()
    assert tapstone.json("verify", "--complete")["exchange_count"] > cases


def test_a_ledger_survives_a_kill_and_moves_between_systems(windows, tapstone, model):  # noqa: F811
    serve = windows.serve(model, "--policy", "fail-closed", "--seal-at", "8KiB")
    for count in range(1, 6):
        ask(serve, f"kestrel {count}")
        assert len(windows.objects("log")) == count and "still recording" in windows("verify").stdout
    serve.process.kill()
    serve.process.wait()
    eventually("its locks are released", lambda: "still recording" not in windows("verify").stdout)
    serve = windows.serve(model)
    ask(serve, "heron")
    assert "did not stop cleanly" in serve.stop()
    windows("erase", "--containing", "kestrel 2", "--keep-shared", "--yes")
    assert tapstone.json("verify") == windows.json("verify")
    assert [gap["reason"] for gap in tapstone.json("verify")["gaps"]] == ["recorder-died"]
    assert len(tapstone.objects("search", "kestrel")) == len(windows.objects("search", "kestrel")) == 4

    for maker, checker, name in [(windows, tapstone, "theirs"), (tapstone, windows, "ours")]:
        identity = maker("export", "--format", "package", name).stdout.strip()
        assert checker.json("verify", name)["identity"] == identity
    url = windows("push", f"file:///Z:{windows.path}/store").stdout.strip()
    tapstone("verify", url.replace("/Z:", ""))
    replay = windows.listening(windows.binary, "replay", "--listen", ":0")
    ask(replay, "heron")
    assert "replayed 1 answer" in replay.stop()


def test_erasing_reaches_an_index_that_a_viewer_has_open(windows, model):  # noqa: F811
    serve = windows.serve(model)
    ask(serve, "kestrel")
    serve.stop()
    follower = windows.spawn(windows.binary, "log", "--follow")
    follower.wait_for("/api/generate")

    def is_indexed():
        files = []
        for path in windows.ledger.glob("cache/*.part"):
            with contextlib.suppress(FileNotFoundError):
                files.append(path.read_bytes())
        frames = b"".join(file[file.index(ZSTD_MAGIC) :] for file in files if ZSTD_MAGIC in file)
        return b"kestrel" in subprocess.run(["zstd", "-dcf"], input=frames, capture_output=True, check=True).stdout

    windows("search", "kestrel")
    assert is_indexed()
    windows("erase", "last", "--yes")
    serve = windows.serve(model)
    ask(serve, "heron")
    eventually("the follower goes on", lambda: follower.said().count("/api/generate") == 2)
    # Under Wine, a deleted file keeps its name for as long as it is open.
    follower.process.kill()
    eventually("the erased text is gone", lambda: not is_indexed())


def test_run_finds_a_cmd_file_and_keeps_its_whole_exit_code(windows):
    (windows.path / "npm.cmd").write_text("@echo %1 goes to %OLLAMA_HOST%\r\n@exit 300\r\n")
    done = windows("run", "--capture-stdio", "--", "npm", "test", code=300 % 256, WINEPATH=f"Z:{windows.path}")
    assert done.stdout.startswith("test goes to http://127.0.0.1:")
    session = windows.json("sessions")
    assert session["exit_code"] == 300 and windows("cat", session["id"], "stdout").stdout == done.stdout
    assert "no such program" in windows("run", "--", "absent", code=127).stderr


def test_the_command_of_run_ends_when_run_is_killed(windows):
    inner = [exe(windows), "serve", "--listen", ":0", "--upstream", ":1", "--ledger", "inner"]
    running = windows.listening(windows.binary, "run", "--", *inner)
    running.process.send_signal(signal.SIGKILL)
    eventually("the command ends", lambda: not is_listening(running.port))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ollama_is_started_behind_it_and_ends_with_it(windows, model, ending):  # noqa: F811
    # Given `serve`, a second tapstone does as well as Ollama.
    stand_in = f"@{exe(windows)} serve --ledger inner --listen %OLLAMA_HOST% --upstream {model} 2>nul\r\n"
    (windows.path / "ollama.cmd").write_text(stand_in)
    running = windows.listening(windows.binary, "ollama", "--listen", ":0", WINEPATH=f"Z:{windows.path}")
    private = int(running.wait_for(r" for http://127\.0\.0\.1:(\d+)")[1])
    ask(running, "kestrel")
    assert windows.ended(1)[0]["status"] == 200
    assert "is running on" in windows("ollama", "--listen", f":{running.port}", code=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "tray" in windows("ollama", "--listen", f":{other.getsockname()[1]}", code=1).stderr
    running.process.send_signal(ending)
    assert running.process.wait(60) == (0 if ending == signal.SIGINT else -ending)
    eventually("Ollama ends", lambda: not is_listening(private))


def test_the_proxy_in_the_systems_settings_is_read(windows):
    def set_value(name, kind, value):
        windows("run", "--", "reg", "add", PROXY_SETTINGS, "/v", name, "/t", kind, "/d", value, "/f")

    def started():
        # It says so when the proxy that it would follow is itself.
        return windows.listening(windows.binary, "serve", "--listen", f":{port}", "--upstream", ":1").stop()

    port = free_port()
    set_value("ProxyServer", "REG_SZ", f"127.0.0.1:{port}")
    set_value("ProxyEnable", "REG_DWORD", 1)
    assert "the system's proxy names tapstone itself" in started()
    set_value("ProxyEnable", "REG_DWORD", 0)
    assert "the system's proxy" not in started()
