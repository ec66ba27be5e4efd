"""What only a real terminal shows: job control under `run`, and colour."""

import pytest
from harness import eventually, installed


@pytest.fixture
def typed(tapstone):
    installed("browser")

    def tmux(*words):
        return tapstone.run("tmux", "-S", "tmux", *words).stdout

    def typed(keys, wanted):
        tmux("send-keys", *keys.split("|"))
        return eventually(wanted, lambda: wanted in (screen := tmux("capture-pane", "-pe")) and screen)

    tmux("new-session", "-d", "-x", "200", "-y", "100", "bash --norc")
    typed(f"alias t={tapstone.binary}; echo ready$?|Enter", "ready0")
    yield typed
    tmux("kill-server")


def test_ctrl_c_ctrl_z_and_a_child_that_suspends_itself(typed):
    typed("t run -- sh -c 'echo up$?; exec sleep 600'|Enter", "up0")
    typed("C-z", "Stopped")
    typed("clear; fg|Enter", "sh -c")
    typed("C-c", "recorded 0 exchanges")
    typed("echo code$?|Enter", "code130")

    typed("clear; PS1=inner:$? t run -- bash --norc|Enter", "inner:0")
    typed("suspend|Enter", "Stopped")
    typed("clear; fg|Enter", "inner:0")
    typed("exit 7|Enter", "recorded 0 exchanges")
    typed("echo code$?|Enter", "code7")


def test_no_color_is_honoured(typed):
    assert "\x1b[" in typed("clear; t --help|Enter", "Exit status")
    assert "\x1b[" not in typed("clear; NO_COLOR=1 t --help; echo done$?|Enter", "done0")
