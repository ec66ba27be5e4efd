"""The plugin's options, and its start. It does nothing unless `tapstone_recordings` is set."""

from __future__ import annotations

import os

import pytest

from ._calls import Calls
from ._replay import Replay
from ._server import ServerError, restore_variables

MODES = ("missing", "all", "none")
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
        "--tapstone-drop-unused",
        action="store_true",
        help="after a successful run, delete the recordings that no test needs",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Clients read their variables when they are imported, which a conftest.py may do."""
    options = early_config.known_args_namespace
    if not (options.help or options.version):
        start(early_config, options.tapstone_record)


def pytest_configure(config: pytest.Config) -> None:
    """A plugin that a conftest.py loads has missed the earlier hook."""
    if config not in REPLAYS and not (config.option.help or config.option.version):
        start(config, config.option.tapstone_record)
    if config in REPLAYS:
        config.pluginmanager.register(REPLAYS[config], "tapstone-replay")
    elif config.option.tapstone_record or config.option.tapstone_drop_unused:
        raise pytest.UsageError(why_off(config))


def start(config: pytest.Config, mode: str | None) -> None:
    folder = config.getini("tapstone_recordings")
    if not folder:
        return
    if getattr(pytest, "version_tuple", (0, 0))[:2] < OLDEST_PYTEST:
        raise pytest.UsageError(f"tapstone's recordings need pytest 7.2 or later, and this is {pytest.__version__}")
    restore_variables()
    if is_under_tapstone_run():
        return
    mode = mode or os.environ.get("TAPSTONE_RECORD")
    if mode and mode not in MODES:
        raise pytest.UsageError(f"TAPSTONE_RECORD is {mode!r}; use missing, all or none")
    try:
        REPLAYS[config] = Replay(config, folder, mode)
    except ServerError as error:
        raise pytest.UsageError(f"tapstone: {error}") from None
    config.add_cleanup(lambda: REPLAYS.__delitem__(config))


def is_under_tapstone_run() -> bool:
    return "NODE_TAPSTONE_PROXY" in os.environ


def why_off(config: pytest.Config) -> str:
    if config.getini("tapstone_recordings") and is_under_tapstone_run():
        return "under `tapstone run`, the tapstone plugin is off; run pytest by itself"
    return "the tapstone plugin is off; set tapstone_recordings = tests/recordings in pytest's configuration"


@pytest.fixture
def tapstone_calls(request: pytest.FixtureRequest) -> Calls:
    """This test's HTTP calls so far, each with its request and its answer."""
    if request.config not in REPLAYS:
        pytest.fail(why_off(request.config), pytrace=False)
    server = REPLAYS[request.config].server
    return Calls(lambda: server.ask("calls"))
