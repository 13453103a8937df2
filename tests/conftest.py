"""A skip is not a pass: it ends the run with the status that ctest reports as a skip. CI has every family and every
package, and sets CROSSWAVE_REQUIRE_ORACLES, so there it is a failure."""

import os

import pytest

SKIPPED = 77


def pytest_sessionfinish(session):
    stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
    finished = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if finished and (stats.get("skipped") or stats.get("xfailed")):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED if os.environ.get("CROSSWAVE_REQUIRE_ORACLES") else SKIPPED
