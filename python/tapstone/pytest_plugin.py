"""The plugin's options, and its start. It does nothing unless `tapstone_recordings` is set."""

from __future__ import annotations

import argparse
import os
import warnings

import pytest

from ._calls import Calls
from ._replay import Replay
from ._script import Script
from ._server import Server, ServerError, restore_variables

MODES = ("missing", "all", "none")
TIMINGS = ("instant", "recorded")
#: The marks of pytest-recording, which a suite may keep once its cassettes are imported.
VCR_MARKS = ("vcr", "default_cassette", "block_network")
OLDEST_PYTEST = (7, 2)
#: Every pytest loads this module, also one that is too old to have a stash.
REPLAYS: dict[pytest.Config, Replay] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("tapstone_recordings", "the folder from which HTTP calls are replayed, such as tests/recordings")
    group = parser.getgroup("tapstone")
    group.addoption(
        "--tapstone-record",
        choices=MODES,
        help="which calls go to their server (default: TAPSTONE_RECORD; missing, or none if CI is set)",
    )
    group.addoption(
        "--tapstone-timing",
        choices=TIMINGS,
        help="when an answer's chunks are sent (default: TAPSTONE_TIMING; instant)",
    )
    group.addoption(
        "--tapstone-drop-unused",
        action="store_true",
        help="after a successful run, delete the recordings that no test needs",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Clients read their variables when they are imported, which a conftest.py may do."""
    options = early_config.known_args_namespace
    if not (options.help or options.version):
        start(early_config, options)


def pytest_configure(config: pytest.Config) -> None:
    """A plugin that a conftest.py loads has missed the earlier hook."""
    if config not in REPLAYS and not (config.option.help or config.option.version):
        start(config, config.option)
    if config in REPLAYS:
        config.pluginmanager.register(REPLAYS[config], "tapstone-replay")
        for mark in VCR_MARKS:
            config.addinivalue_line("markers", f"{mark}: has no effect on tapstone, which replays every test")
    elif config.option.tapstone_record or config.option.tapstone_timing or config.option.tapstone_drop_unused:
        raise pytest.UsageError(why_off(config))


def pytest_warning_recorded(warning_message: warnings.WarningMessage) -> None:
    """pytest only warns of a misspelt setting, and the tests would then call a real model."""
    message = str(warning_message.message).strip()
    if message.lower().startswith("unknown config option: tapstone"):
        pytest.exit(f"{message}. The plugin's only setting is tapstone_recordings", pytest.ExitCode.USAGE_ERROR)


def start(config: pytest.Config, options: argparse.Namespace) -> None:
    folder = config.getini("tapstone_recordings")
    if not folder:
        return
    if getattr(pytest, "version_tuple", (0, 0))[:2] < OLDEST_PYTEST:
        raise pytest.UsageError(f"tapstone's recordings need pytest 7.2 or later, and this is {pytest.__version__}")
    restore_variables()
    if is_under_tapstone_run():
        return
    flags = []
    for name, choices in [("record", MODES), ("timing", TIMINGS)]:
        variable = f"TAPSTONE_{name.upper()}"
        value = getattr(options, f"tapstone_{name}") or os.environ.get(variable)
        if value and value not in choices:
            raise pytest.UsageError(f"{variable} is {value!r}; use {' or '.join(choices)}")
        flags += [f"--{name}", value] if value else []
    try:
        REPLAYS[config] = Replay(config, folder, flags)
    except ServerError as error:
        raise pytest.UsageError(f"tapstone: {error}") from None
    config.add_cleanup(lambda: REPLAYS.__delitem__(config))


def is_under_tapstone_run() -> bool:
    return "NODE_TAPSTONE_PROXY" in os.environ


def why_off(config: pytest.Config) -> str:
    if config.getini("tapstone_recordings") and is_under_tapstone_run():
        return (
            "the tapstone plugin is off while `tapstone run` uses a ledger; run pytest by itself, or use --recordings"
        )
    return "the tapstone plugin is off; set tapstone_recordings = tests/recordings in pytest's configuration"


def server_of(config: pytest.Config) -> Server:
    if config not in REPLAYS:
        pytest.fail(why_off(config), pytrace=False)
    return REPLAYS[config].server


@pytest.fixture
def tapstone_calls(request: pytest.FixtureRequest) -> Calls:
    """This test's HTTP calls so far, each with its request and its answer."""
    server = server_of(request.config)
    return Calls(lambda: server.ask("calls"))


@pytest.fixture
def tapstone_script(request: pytest.FixtureRequest) -> Script:
    """Failures and answers for this test's next model calls."""
    server = server_of(request.config)
    return Script(lambda step: server.ask("script", step=step))
