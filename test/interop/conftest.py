"""Long runs that go on beside the other tests, and --max-skipped, with which CI notices that tests
have stopped running."""

from contextlib import ExitStack

import pytest

from jobs import started


@pytest.fixture(scope="session", autouse=True)
def early_runs(request, tmp_path_factory):
    """Starts `command(folder, **parameters)` of each chosen test that is marked `early`.

    Most tests use one core, and these runs take the time that those leave.
    """
    runs = {}
    with ExitStack() as stack:
        for test in request.session.items:
            if marker := test.get_closest_marker("early"):
                folder = tmp_path_factory.mktemp("early")
                parameters = test.callspec.params if hasattr(test, "callspec") else {}
                try:
                    command = marker.kwargs["command"](folder, **parameters)
                    runs[test] = (
                        folder,
                        stack.enter_context(started(folder / "log", "nice", *command)),
                    )
                except (pytest.skip.Exception, pytest.fail.Exception) as outcome:
                    runs[test] = outcome
        yield runs


@pytest.fixture
def early_run(request, early_runs):
    """The folder of this test's run, once that has ended well."""
    if isinstance(outcome := early_runs[request.node], BaseException):
        raise outcome
    folder, process = outcome
    assert process.wait(1800) == 0, (folder / "log").read_text()[-3000:]
    return folder


def pytest_addoption(parser):
    parser.addoption("--max-skipped", type=int, help="fail if more tests than this are skipped")


def pytest_sessionfinish(session):
    most = session.config.getoption("--max-skipped")
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = len(reporter.stats.get("skipped", []))
    if most is not None and skipped > most:
        reporter.write_line(f"\nerror: {skipped} tests were skipped, and at most {most} may be")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
