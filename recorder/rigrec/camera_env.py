"""Builds the Python 3.11 environment in which the L515's and the Kinect's SDKs run.

pip refuses to install rigrec on that interpreter, and a copy would fall behind the daemon. So the environment links
to this installation's two packages, and to nothing else in its site-packages, whose binaries are for another Python.
"""

import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

from rigrec.errors import InputError, RigrecError

CAMERA_DRIVERS = ("kinect", "realsense")
_PYTHON_VERSION = "3.11"
_REQUIREMENTS = (
    "pyrealsense2==2.54.2.5684",  # the last release that supports the L515
    "pyk4a-bundle==1.5.0",
    "numpy==1.26.4",  # both SDKs need NumPy 1
    "imagecodecs==2026.1.14",  # the last release for NumPy 1
    "msgpack>=1.2.4",
    "pydantic>=2.14.4",
    "pyzmq>=27.3",
    "zstandard>=0.26",
)
_PACKAGES = ("rigrec", "rigrec_drivers")
_METADATA_DIRECTORY = "rigrec-0+linked.dist-info"


def build_environment(directory: Path, base_python: str) -> Path:
    """Create or update the environment in `directory`, and return its interpreter."""
    directory = directory.absolute()
    python = directory / "bin/python"
    if directory.exists() and not (directory / "pyvenv.cfg").exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is neither empty nor a virtual environment. Name another directory.")
    if python.exists():
        _check_version(python, f"Name another directory, or remove {directory}.")
    else:
        _check_version(base_python, f"Install Python {_PYTHON_VERSION}, and give its path with --python.")
    if not (directory / "bin/pip").exists() or not python.exists():
        _run_python(
            python if python.exists() else base_python,
            ["-m", "venv", directory],
            "Check that the directory is writable. Debian and Ubuntu also need the package python3.11-venv.",
        )
    _run_python(
        python,
        ["-m", "pip", "install", "--quiet", "--only-binary", ":all:", *_REQUIREMENTS],
        "The SDKs need x86-64 Linux, and pip needs to reach its package index.",
    )
    _link_packages(python, directory / f"lib/python{_PYTHON_VERSION}/site-packages")
    _run_python(python, ["-c", "import rigrec.worker.__main__"], f"Remove {directory}, and build it again.")
    _write_launcher(python)
    return python


def discover_cameras(python: Path, driver_name: str) -> list[dict[str, Any]]:
    """The settings of each device that `driver_name` finds with the SDK of the interpreter `python`."""
    output = _run_python(python, ["-m", "rigrec.driver.discovery", driver_name], "Run `rigrec camera-env` again.")
    result = json.loads(output.splitlines()[-1])  # an SDK may print lines of its own
    if "error" in result:
        raise RigrecError(result["error"])
    return [settings | {"python": str(python.absolute())} for settings in result["devices"]]


def _check_version(python: str | Path, remedy: str) -> None:
    version = _run_python(python, ["-c", "import sys; print('%d.%d' % sys.version_info[:2])"], remedy).strip()
    if version != _PYTHON_VERSION:
        raise InputError(f"{python} is Python {version}, but the camera SDKs need {_PYTHON_VERSION}. {remedy}")


def _link_packages(python: Path, site_packages: Path) -> None:
    # The links go first, so that pip cannot delete this installation's files through them.
    for link in (site_packages / name for name in _PACKAGES):
        if link.is_symlink():
            link.unlink()
    metadata_directory = site_packages / _METADATA_DIRECTORY
    shutil.rmtree(metadata_directory, ignore_errors=True)
    # An environment of rigrec 0.1.0 holds an installation of its own.
    _run_python(python, ["-m", "pip", "uninstall", "--quiet", "--yes", "rigrec"], "Name another directory.")
    for name in _PACKAGES:
        shutil.rmtree(site_packages / name, ignore_errors=True)  # pip leaves files that it did not install
        (site_packages / name).symlink_to(str(files(name)))
    # Drivers are found by their entry points. rigrec's own metadata cannot be linked, as an upgrade renames it.
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: rigrec\nVersion: 0+linked\n")
    entry_points = distribution("rigrec").entry_points.select(group="rigrec.drivers")
    lines = ["[rigrec.drivers]", *(f"{point.name} = {point.value}" for point in entry_points)]
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines) + "\n")


def _write_launcher(python: Path) -> None:
    """The environment's `rigrec` command runs this installation, and searches for cameras with `python`."""
    launcher = python.with_name("rigrec")
    launcher.write_text(
        f"#!/bin/sh\nexport RIGREC_CAMERA_PYTHON={shlex.quote(str(python))}\n"
        f'exec {shlex.quote(sys.executable)} -P -m rigrec "$@"\n'
    )
    launcher.chmod(python.with_name("pip").stat().st_mode)


def _run_python(python: str | Path, arguments: list[str | Path], remedy: str) -> str:
    """Return the standard output. -I keeps PYTHONPATH and the working directory from hiding a missing package."""
    try:
        process = subprocess.run([python, "-I", *arguments], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(f"cannot run {python}: {error.strerror}. {remedy}") from None
    if process.returncode:
        command = shlex.join(map(str, [python, *arguments[:3]]))
        last_lines = (process.stderr or process.stdout).strip().splitlines()[-3:]
        raise RigrecError("\n".join([f"`{command}` failed:", *(f"  {line}" for line in last_lines), remedy]))
    return process.stdout
