"""Codex and Claude Code in a terminal, against a scripted model with no way out."""

import hashlib
import json
import os
import signal
import tempfile
from pathlib import Path

import pytest
from harness import TOOLS, Home, eventually, installed
from island import Island

KEY = "sk-never-kept"
CODEX_SETTINGS = """
model = "m"
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "danger-full-access"
[model_providers.scripted]
name = "scripted"
base_url = "https://api.openai.com/v1"
env_key = "OPENAI_API_KEY"
[projects."{home}"]
trust_level = "trusted"
"""


class Terminal:
    """A shell in tmux, inside the namespace."""

    def __init__(self, home):
        self.home = home
        self.island = Island(home, "scripted_model.py")
        self.log = home.path / "requests.jsonl"
        programs = [TOOLS / agent / "node_modules/.bin" for agent in ["codex", "claude"]]
        path = os.pathsep.join(map(str, [*programs, Path(home.binary).parent, os.environ["PATH"]]))
        self.island("tmux", "-S", "tmux", "new-session", "-d", "-x", "250", "-y", "100", "bash --norc", PATH=path)

    def screen(self):
        return self.home.run("tmux", "-S", "tmux", "capture-pane", "-pJ", "-S", "-500").stdout

    def press(self, *keys):
        self.home.run("tmux", "-S", "tmux", "send-keys", *keys)

    def wait(self, what, look):
        try:
            return eventually(what, look)
        except AssertionError:
            pytest.fail(f"never happened: {what}\n{self.screen()}")

    def calls(self):
        return [json.loads(line)["body"] for line in self.log.read_text().split("\n")[:-1]]

    def run(self, command):
        self.press(f"clear; {command}; echo ended-$?", "Enter")
        self.wait(f"{command} ends", lambda: "ended-0" in self.screen())

    def converse(self, command, task, is_answered):
        """Gives the agent a task, and leaves it once that is answered. Returns the model's calls and the screen."""
        self.log.write_text("")
        self.press(f"clear; {command} '{task}'; echo ended-$?", "Enter")
        self.wait(
            f"{command} gets its answer", lambda: any(task in call for call in self.calls()) and is_answered(self)
        )
        self.press("-l", "/exit")
        self.wait("/exit is typed", lambda: "/exit" in self.screen())

        def has_left():
            self.press("Enter")
            return "ended-0" in self.screen()

        self.wait(f"{command} ends", has_left)
        return self.calls(), self.screen()

    def close(self):
        """Ends all that runs in the namespace, which the agents' background servers have not left."""
        ours = os.readlink(f"/proc/{self.island.enter[2]}/ns/net")
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if os.readlink(process / "ns/net") == ours:
                    os.kill(int(process.name), signal.SIGKILL)
            except (FileNotFoundError, PermissionError, ProcessLookupError):
                continue


def has_sentence(terminal):
    """The scripted model's last answer is ten words of its own."""
    words = set("river stone lamp train paper cloud field glass bread chair north seven".split())
    return any(len([word for word in line.split() if word in words]) == 10 for line in terminal.screen().splitlines())


@pytest.fixture
def terminal():
    installed("agents")
    # Codex starts no background server for a home under the temporary folder.
    with tempfile.TemporaryDirectory(dir=TOOLS, ignore_cleanup_errors=True) as folder:
        home = Home(Path(folder))
        (home.path / ".codex").mkdir()
        (home.path / ".codex/config.toml").write_text(CODEX_SETTINGS.format(home=folder))
        accepted = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY], "rejected": []}}
        accepted["projects"] = {folder: {"hasTrustDialogAccepted": True}}
        (home.path / ".claude.json").write_text(json.dumps(accepted))
        terminal = Terminal(home)
        yield terminal
        terminal.close()
        home.close()


@pytest.mark.parametrize("has_server", [False, True])
@pytest.mark.parametrize(
    ("agent", "start_server", "change"),
    [
        ("codex", "codex app-server daemon start", "added --no-daemon"),
        ("claude", "claude --bg 'Wait here'", "set CLAUDE_CODE_DISABLE_AGENT_VIEW=1"),
    ],
    ids=["codex", "claude"],
)
def test_every_call_is_recorded_and_the_agent_then_works_alone(terminal, agent, start_server, change, has_server):
    if has_server:
        terminal.run(start_server)
    calls, screen = terminal.converse(f"tapstone run -- {agent}", "Do the first task", has_sentence)
    assert change in screen and "still running after the command" not in screen, screen
    recorded = {row["request_body"] for row in terminal.home.objects("log", "--calls")}
    own = [call for call in calls if "Wait here" not in call]
    assert {"sha256:" + hashlib.sha256(call.encode()).hexdigest() for call in own} == recorded
    assert [listed["question"] for listed in terminal.home.objects("conversations")] == ["Do the first task"]

    terminal.converse(agent, "Do the second task", has_sentence)
    assert len(terminal.home.objects("log", "--calls")) == len(own)
