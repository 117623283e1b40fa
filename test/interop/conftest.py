"""--max-skipped, with which CI notices that tests have stopped running."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--max-skipped", type=int, help="fail if more tests than this are skipped")


def pytest_sessionfinish(session):
    most = session.config.getoption("--max-skipped")
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = len(reporter.stats.get("skipped", []))
    if most is not None and skipped > most:
        reporter.write_line(f"\nerror: {skipped} tests were skipped, and at most {most} may be")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
