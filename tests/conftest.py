import os
import sys
import tempfile
from importlib.metadata import requires
from pathlib import Path

import pytest
from hypothesis import settings
from packaging.requirements import Requirement

pytest.register_assert_rewrite("harness", "drivers.contract")

from harness import Served, write_rig  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_runtime():
    """Also for fixtures wider than a test, so that nothing meets a real daemon."""
    with tempfile.TemporaryDirectory(prefix="rr") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIGREC_RUNTIME_DIR", folder)
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")  # for lab_drivers and sitecustomize
        yield


@pytest.fixture(autouse=True)
def _own_runtime(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="rr") as folder:
        monkeypatch.setenv("RIGREC_RUNTIME_DIR", folder)
        yield


@pytest.fixture
def serve(tmp_path):
    """Starts a daemon on a rig file, or on a dict of devices with further [rig] keys."""
    started = []

    def start(rig, *, host=None, env=None, prefix=(), **keys):
        path = write_rig(tmp_path, rig, **keys) if isinstance(rig, dict) else rig
        started.append(Served(path, host=host, env=env, prefix=prefix))
        return started[-1].wait_ready()

    yield start
    for served in started:
        served.kill()
        log = served.log.read_text()
        print(log)
        assert "Traceback" not in log


def pytest_terminal_summary(terminalreporter):
    """Names the libraries of the `dev` extra that pyproject.toml installs on Python 3.14, but not on this one."""
    library_names = {
        requirement.name
        for requirement in map(Requirement, requires("rigrec"))
        if requirement.marker
        and requirement.marker.evaluate({"extra": "dev", "python_version": "3.14"})
        and not requirement.marker.evaluate({"extra": "dev"})
    }
    if library_names:
        version = "{}.{}".format(*sys.version_info)
        terminalreporter.write_line(f"Left out, with no build for Python {version}: {', '.join(sorted(library_names))}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so a skip there is a fault."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
