"""`rigrec camera-env`, and the Python 3.11 environment that it builds."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from drivers.cameras import camera_python
from drivers.contract import DriverContract
from harness import cli, cli_json

import rigrec
from rigrec.driver import DeviceError
from rigrec_drivers.realsense import sdk
from rigrec_drivers.realsense.emulator import RealSenseEmulator

SITE_PACKAGES = "lib/python3.11/site-packages"
WORKER_PACKAGES = [
    *(f"rigrec.{name}" for name in ("config", "driver", "model", "transport", "worker")),
    *(f"rigrec_drivers.{name}" for name in ("kinect", "realsense")),
]
IMPORT_ALL_MODULES = """
import importlib, json, pkgutil, sys
import numpy

for name in sys.argv[1:]:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
        importlib.import_module(module.name)
print(json.dumps({"python": sys.version_info[:2], "numpy": numpy.__version__, "modules": list(sys.modules)}))
"""
DESCRIBE_INSTALLATION = """
import importlib.util, json, os
import rigrec
from rigrec.driver.registry import find_driver

print(json.dumps({
    "source": os.path.realpath(rigrec.__file__),
    "driver": find_driver("kinect").__name__,
    "has_pytest": bool(importlib.util.find_spec("pytest")),
}))
"""


def run_script(python, script, *arguments):
    process = subprocess.run([python, "-I", "-c", script, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_every_module_of_a_camera_worker_imports_on_python_3_11():
    result = run_script(camera_python(), IMPORT_ALL_MODULES, *WORKER_PACKAGES)
    assert result["python"] == [3, 11]
    assert result["numpy"].startswith("1.")
    assert {"rigrec.worker.__main__", "rigrec.storage.codecs", "rigrec_drivers.kinect.playback"} <= {*result["modules"]}


class TestL515OnItsOwnSdk(DriverContract):
    driver = "realsense"

    @pytest.fixture
    def emulator(self, tmp_path):
        class L515(RealSenseEmulator):
            def settings(self):
                return {**super().settings(), "python": camera_python()}

        camera = L515(tmp_path, wrap_after_s=3)
        camera.change(model="L515", serial="f0000515")
        with camera:
            yield camera


def test_python_3_15_is_told_that_pyrealsense2_has_no_build(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    monkeypatch.setattr(sdk, "sys", SimpleNamespace(modules=sys.modules, version_info=(3, 15)))
    with pytest.raises(DeviceError, match=r"no build for Python 3\.15.*rigrec camera-env"):
        sdk.load()


@pytest.fixture
def old_environment(tmp_path):
    """A camera environment with its own copy of rigrec. Its libraries are links, so pip needs no index."""
    directory = tmp_path / "old cameras"
    subprocess.run([camera_python(), "-m", "venv", directory], check=True)
    site_packages = directory / SITE_PACKAGES
    for entry in (Path(camera_python()).parents[1] / SITE_PACKAGES).iterdir():
        if not entry.name.startswith("rigrec") and not (site_packages / entry.name).exists():
            (site_packages / entry.name).symlink_to(entry)
    contents = {
        "rigrec/__init__.py": "raise ImportError('outdated copy')",
        "rigrec-0.1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: rigrec\nVersion: 0.1.0\n",
    }
    contents["rigrec-0.1.0.dist-info/RECORD"] = "".join(
        f"{name},,\n" for name in [*contents, "rigrec-0.1.0.dist-info/RECORD"]
    )
    for name, text in contents.items():
        (site_packages / name).parent.mkdir(exist_ok=True)
        (site_packages / name).write_text(text)
    return directory


def test_an_old_environment_is_updated_to_run_this_installation(old_environment, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    python = str(old_environment / "bin/python")
    assert cli("camera-env", old_environment).stdout == f'python = "{python}"\n'
    assert cli_json("camera-env", old_environment) == {"python": python}

    expected = {"source": os.path.realpath(rigrec.__file__), "driver": "Kinect", "has_pytest": False}
    assert run_script(python, DESCRIBE_INSTALLATION) == expected
    assert not (old_environment / SITE_PACKAGES / "rigrec-0.1.0.dist-info").exists()

    (tmp_path / "camera").mkdir()
    camera = RealSenseEmulator(tmp_path / "camera")
    camera.change(model="L515", serial="f0000515")
    with camera:
        environment = os.environ | camera.environment()
        found = cli_json("devices", "--python", python, env=environment)["devices"]
        launched = subprocess.check_output([old_environment / "bin/rigrec", "devices", "--json"], env=environment)
    assert found["realsense_1"] == {"driver": "realsense", "serial": "f0000515", "python": python}
    assert json.loads(launched)["devices"]["realsense_1"] == found["realsense_1"]


@pytest.mark.parametrize(
    ("python", "message"),
    [(sys.executable, "but the camera SDKs need 3.11"), ("no-such-python", "cannot run no-such-python")],
    ids=["another-version", "missing"],
)
def test_a_wrong_interpreter_is_refused_before_anything_is_created(tmp_path, python, message):
    errors = cli("camera-env", tmp_path / "cameras", "--python", python, code=2).stderr
    assert message in errors
    assert "--python" in errors
    assert not (tmp_path / "cameras").exists()


def test_a_directory_with_other_contents_is_left_unchanged(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "neither empty nor a virtual environment" in cli("camera-env", tmp_path, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_an_environment_of_another_python_is_left_unchanged(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    assert "but the camera SDKs need 3.11" in cli("camera-env", tmp_path, code=2).stderr
    assert not (tmp_path / "bin/pip").exists()


def test_a_failed_download_names_its_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    errors = cli("camera-env", tmp_path, "--python", camera_python(), code=1).stderr
    assert "pyrealsense2" in errors
    assert "package index" in errors
