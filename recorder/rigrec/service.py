"""Writes the systemd unit, the user and the udev rules for this installation. It runs nothing."""

import re
import shlex
import sys
from pathlib import Path

from rigrec.config.rig import Rig
from rigrec.errors import InputError, RigrecError
from rigrec.packaged import packaged

_PLACES = {
    "rigrec.service": "etc/systemd/system/rigrec.service",
    "rigrec.sysusers.conf": "etc/sysusers.d/rigrec.conf",
    "70-rigrec.rules": "etc/udev/rules.d/70-rigrec.rules",
}


def install(rig: Rig, host: str, root: Path) -> list[Path]:
    data_dir = _quoted(rig.data_dir(host).resolve())
    command = [sys.executable, "-m", "rigrec", "serve", rig.path.resolve(), *(["--host", host] if rig.hosts else [])]
    settings = {
        "ExecStart": " ".join(_quoted(word).replace("$", "$$") for word in command),
        "RequiresMountsFor": data_dir,
        "ReadWritePaths": data_dir,
    }
    written = []
    for name, place in _PLACES.items():
        text, path = (packaged("systemd") / name).read_text("utf-8"), root / place
        text = re.sub(rf"(?m)^({'|'.join(settings)})=.*", lambda line: f"{line[1]}={settings[line[1]]}", text)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        except OSError as error:
            raise RigrecError(
                f"cannot write {path}: {error.strerror}. Use sudo, or --root DIR to look first."
            ) from None
        written.append(path)
    return written


def left_to_do(rig: Rig, host: str) -> list[str]:
    """Shell commands, and comments."""
    steps = [
        "sudo systemd-sysusers",
        f"sudo install -d -o rigrec -g rigrec -m 2770 {shlex.quote(str(rig.data_dir(host).resolve()))}",
        *([f"sudo chgrp -R rigrec {shlex.quote(str(rig.settings.keys))}"] if len(rig.hosts) > 1 else []),
        "sudo udevadm control --reload && sudo udevadm trigger",
        "sudo systemctl daemon-reload && sudo systemctl enable --now rigrec",
        "sudo usermod -aG rigrec $USER  # then log in again, and run: rigrec status",
    ]
    interpreters = [Path(sys.executable)]
    for device in rig.devices_on(host).values():
        if device.options.python and device.options.python.exists():
            interpreters.append(device.options.python.absolute())
    # A virtual environment's interpreter is a link, often into a home directory.
    base_interpreters = [path.resolve() for path in interpreters]
    for path in dict.fromkeys([rig.path.resolve(), *interpreters, *base_interpreters, Path(__file__)]):
        closed = next((part for part in (*reversed(path.parents), path) if not part.stat().st_mode & 0o005), None)
        if closed or path.is_relative_to("/tmp"):
            steps.insert(0, f"# The service cannot read {path}. Move it, or open {closed or 'its place'} to others.")
    if any(device.options.driver == "kinect" for device in rig.devices_on(host).values()):
        steps.insert(0, "# A Kinect's depth engine needs a display: see docs/service.md.")
    return steps


def _quoted(word: object) -> str:
    """One word of a unit file, where % starts a specifier."""
    if not str(word).isprintable():
        raise InputError(f"a unit file cannot hold the path {str(word)!r}. Rename it.")
    escaped = str(word).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return escaped if re.fullmatch(r"[\w./-]+", escaped) else f'"{escaped}"'
