"""The service files and the image's command, and signals where the system is not an ordinary Linux."""

import json
import os
import plistlib
import shutil
import signal
from pathlib import Path

import pytest
from harness import CI, eventually, installed

PACKAGING = CI.parent / "packaging"
UNSHARE = ["unshare", "--map-root-user"]
ONLY_LOOPBACK = [*UNSHARE, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# As on macOS, nothing then says which signals are ignored.
WITHOUT_PROC = [*UNSHARE, "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
# The lane itself may run under nohup.
WITHOUT_PROC += ["env", "--default-signal=HUP"]
# What Ollama's installer writes at each upgrade.
OLLAMAS_UNIT = "[Service]\nExecStart=/usr/local/bin/ollama serve\nUser=ollama\nRestart=always\n"
STAND_IN = '#!/bin/sh\nexec tapstone serve --ledger inner --listen "$OLLAMA_HOST" --upstream :1 2>inner.log\n'


def unit_command(name):
    return (PACKAGING / name).read_text().rpartition("\nExecStart=")[2].split("\n")[0].split()


@pytest.fixture
def path(tapstone):
    """Has tapstone, and an `ollama` that only listens."""
    folder = tapstone.path / "bin"
    folder.mkdir()
    (folder / "tapstone").symlink_to(tapstone.binary)
    (folder / "ollama").write_text(STAND_IN)
    (folder / "ollama").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}:/usr/sbin"


def test_systemd_takes_the_drop_in_over_ollamas_own_command(tapstone):
    installed("systemd")
    units = tapstone.path / "units"
    shutil.copytree(PACKAGING / "ollama.service.d", units / "ollama.service.d")
    shutil.copy(PACKAGING / "tapstone-ollama.service", units)
    (units / "ollama.service").write_text(OLLAMAS_UNIT)
    for file in [units / "ollama.service.d/tapstone.conf", units / "tapstone-ollama.service"]:
        file.write_text(file.read_text().replace("/usr/local/bin/tapstone", tapstone.binary))
    for name in ["ollama.service", "tapstone-ollama.service"]:
        assert "service" not in tapstone.run("systemd-analyze", "verify", units / name).stderr
    shutil.rmtree(units / "ollama.service.d")
    (units / "ollama.service").write_text(OLLAMAS_UNIT.replace("/usr/local", "/absent"))
    assert "not executable" in tapstone.run("systemd-analyze", "verify", units / "ollama.service", code=1).stderr


@pytest.mark.parametrize("name", ["ollama.service.d/tapstone.conf", "tapstone-ollama.service"])
@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_unit_listens_where_ollama_did(tapstone, path, name, host):
    words = [word.replace("/var/lib/tapstone", ".") for word in unit_command(name)[1:]]
    running = tapstone.spawn(*ONLY_LOOPBACK, "tapstone", *words, PATH=path, OLLAMA_HOST=host)
    running.wait_for(f"listening on http://{host}:11434 ")
    running.stop()


def test_the_launch_agent_is_not_throttled_and_keeps_a_log(tapstone, path):
    agent = plistlib.loads((PACKAGING / "local.tapstone.ollama.plist").read_bytes())
    assert agent["ProcessType"] == "Interactive"
    log = tapstone.path / "Library/Logs/tapstone.log"
    log.parent.mkdir(parents=True)
    running = tapstone.spawn(*ONLY_LOOPBACK, *agent["ProgramArguments"], PATH=path)
    eventually("it listens", lambda: log.exists() and "listening on http://127.0.0.1:11434 " in log.read_text())
    running.stop()


def test_the_images_command_listens_beyond_loopback_and_a_service_can_be_named(tapstone, path):
    words = json.loads((CI.parent / "Dockerfile").read_text().rpartition("\nCMD ")[2])
    script = """
        "$@" --upstream ollama.localhost:1 --allow-host 'tapstone,tapstone.*' >/dev/null 2>said &
        for _ in $(seq 600); do grep -q listening said && break; sleep 0.1; done
        for name in tapstone tapstone.prod.svc other.prod.svc; do
            curl -s -o /dev/null -w '%{http_code} ' -H "Host: $name" http://127.0.0.2:11435/
        done
        kill $! && wait"""
    # There is no Ollama there, so a request that is let through gets 502.
    assert (
        tapstone.run(*ONLY_LOOPBACK, "sh", "-c", script, "sh", "tapstone", *words, PATH=path).stdout == "502 502 403 "
    )


def test_as_a_containers_first_process_it_ends_on_sigterm(tapstone):
    serve = tapstone.serve(":1")
    tapstone.run("curl", "-s", f"{serve.url}/seen")
    running = tapstone.spawn(*UNSHARE, "--pid", "--fork", tapstone.binary, "log", "--follow")
    running.wait_for("/seen")
    (child,) = Path(f"/proc/{running.process.pid}/task/{running.process.pid}/children").read_text().split()
    os.kill(int(child), signal.SIGTERM)
    assert running.process.wait(60) == 128 + signal.SIGTERM


def test_without_proc_a_hang_up_stops_serve_cleanly(tapstone):
    serve = tapstone.listening(*WITHOUT_PROC, tapstone.binary, "serve", "--listen", ":0", "--upstream", ":1")
    serve.process.send_signal(signal.SIGHUP)
    assert serve.process.wait(60) == 0
    tapstone("verify", "--complete")


@pytest.mark.parametrize(("wrapper", "code"), [("nohup", 0), ("env", 128 + signal.SIGHUP)])
def test_without_proc_run_outlives_a_hang_up_only_under_nohup(tapstone, wrapper, code):
    script = "echo ready; while [ ! -e go ]; do sleep 0.05; done"
    running = tapstone.spawn(*WITHOUT_PROC, wrapper, tapstone.binary, "run", "--", "sh", "-c", script)
    running.wait_for("ready")
    os.killpg(running.process.pid, signal.SIGHUP)
    (tapstone.path / "go").touch()
    assert running.process.wait(60) == code
