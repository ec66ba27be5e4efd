"""The hooks that keep recordings by test, fail a test for its miss, and sum up."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ._server import Server, ServerError
from ._tally import Tally

#: Names the folder through which xdist's workers take turns at a recording that they share.
TURNS = "PYTEST_TAPSTONE_TURNS"


class Replay:
    """One for each process, so each xdist worker has a tapstone of its own."""

    def __init__(self, config: pytest.Config, folder: str, flags: list[str]) -> None:
        self.config = config
        self.project = config.inipath.parent if config.inipath else config.rootpath
        if "PYTEST_XDIST_WORKER" in os.environ and TURNS in os.environ:
            flags += ["--turns", os.environ[TURNS]]
        self.server = Server(Path(folder), flags, self.project)
        config.add_cleanup(self.server.stop)
        self.tally = Tally()
        self.summary: list[str] = []
        #: The names of the tests in each file, also of those that were not asked for.
        self.collected: dict[str, list[str]] = {}
        #: The classes that pytest has not looked into, since none of their tests was asked for.
        self.unopened: set[pytest.Collector] = set()
        self.test: tuple[str, str] | None = None
        self.has_passed = False
        #: The fixtures of a wider scope that are being set up or torn down.
        self.sharing: set[object] = set()

    def ask(self, order: str, **members: object) -> Any:
        try:
            return self.server.ask(order, **members)
        except ServerError as error:
            pytest.exit(f"tapstone: {error}", pytest.ExitCode.INTERNAL_ERROR)

    def enter(self) -> None:
        self.ask("enter", test=None if self.sharing else self.test)

    def name(self, item: pytest.Item | pytest.Class) -> tuple[str, str]:
        """It comes from the nodes and not from their id, which xdist adds to and which depends on the root folder."""
        file = Path(os.path.relpath(item.path, self.project)).as_posix()
        classes = [node.name for node in item.listchain()[:-1] if isinstance(node, pytest.Class)]
        return file, "::".join([*classes, item.name])

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.passed:
            self.unopened.discard(collector)
        for node in report.result:
            if isinstance(node, pytest.Item):
                file, test = self.name(node)
                self.collected.setdefault(file, []).append(test)
            else:
                self.unopened.add(node)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.tally.left_out += len(items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.tally.left_out += not report.passed

    def pytest_collection_finish(self) -> None:
        self.tally.problems += self.ask("problems")
        for node in (node for node in self.unopened if isinstance(node, pytest.Class)):
            file, name = self.name(node)
            self.collected.setdefault(file, []).append(f"{name}::")
        self.ask("tests", project=str(self.project), tests=self.collected)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.test, self.has_passed = self.name(item), True
        self.sharing.clear()
        self.enter()

    def finish_test(self) -> list[str]:
        """Returns what went wrong since the last look."""
        if self.sharing:
            self.sharing.clear()
            self.enter()
        report = self.ask("finish", passed=self.has_passed)
        self.test = None
        problems: list[str] = report.pop("problems")
        has_passed = self.has_passed and not problems
        self.tally.add(report | {"unused": report["unused"] if has_passed else [], "left_out": not has_passed})
        return problems

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Which test sets a wider fixture up depends on their order, so its calls belong to none of them."""
        if fixturedef.scope == "function":
            yield
            return

        def share() -> None:
            self.sharing.add(fixturedef)
            self.enter()

        share()
        yield
        self.sharing.discard(fixturedef)
        self.enter()
        # The last finalizer to be added runs first, and so before the fixture's own.
        fixturedef.addfinalizer(share)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef in self.sharing:
            self.sharing.discard(fixturedef)
            self.enter()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        """A miss fails the test even if the application swallowed the error, or the test is expected to fail."""
        report = (yield).get_result()
        self.has_passed &= report.passed
        if report.when == "setup" and report.passed:
            return
        is_last = report.when == "teardown" and self.test
        problems = "\n\n".join(self.finish_test() if is_last else self.ask("problems"))
        self.has_passed &= not problems
        if problems and report.failed:
            report.sections.append(("tapstone", problems))
        elif problems:
            report.outcome, report.longrepr = "failed", problems
            vars(report).pop("wasxfail", None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        turns = os.environ[TURNS] = tempfile.mkdtemp(prefix="tapstone-")
        self.config.add_cleanup(lambda: shutil.rmtree(os.environ.pop(TURNS, turns), ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self.tally.add(output.get("tapstone", {"left_out": 1}))
        self.collected |= output.get("tapstone_collected", {})

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.test = None
        self.enter()
        report = self.ask("finish", passed=session.exitstatus == 0)
        self.tally.add(report | {"unused": [], "shared_used": report["used"], "shared_unused": report["unused"]})
        self.tally.warnings += self.server.said()
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["tapstone"] = dataclasses.asdict(self.tally)
            self.config.workeroutput["tapstone_collected"] = self.collected
        elif not self.only_looks():
            self.conclude(session)

    def only_looks(self) -> bool:
        """With these, pytest succeeds without having run a test."""
        options = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
        return any(self.config.getoption(option, False) for option in options)

    def conclude(self, session: pytest.Session) -> None:
        if self.tally.problems and session.exitstatus == 0:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        is_narrowed = any(
            self.config.getoption(option, False) for option in ("lf", "stepwise", "ignore", "ignore_glob")
        )
        has_whole_files = not is_narrowed and not any("::" in argument for argument in self.config.args)
        if has_whole_files and session.exitstatus == 0:
            self.ask("tests", project=str(self.project), tests=self.collected)
            self.tally.unused += self.ask("strays")
        is_from_top = self.config.invocation_params.dir == self.project
        has_no_paths = self.config.args_source != pytest.Config.ArgsSource.ARGS
        unused = self.tally.all_unused(has_whole_files and is_from_top and has_no_paths and session.exitstatus == 0)
        wants_drop = self.config.getoption("tapstone_drop_unused") or self.server.drops_unused
        drops = wants_drop and session.exitstatus == 0
        if drops:
            self.ask("drop", files=unused)
        self.summary = list(self.tally.lines(unused, drops))
        if wants_drop and unused and not drops:
            self.summary.append("nothing was dropped, since the run failed")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.summary:
            terminalreporter.section("tapstone")
        for line in self.summary:
            terminalreporter.write_line(line)
