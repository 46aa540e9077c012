"""`rigrec check`: tries this host's devices for a moment, and its disk against what they send."""

import json
import os
import platform
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from rigrec import __version__
from rigrec.client import Client
from rigrec.config.rig import Rig
from rigrec.daemon import features
from rigrec.daemon.capacity import Load
from rigrec.daemon.capacity_check import check_capacity
from rigrec.daemon.daemon import Daemon
from rigrec.daemon.host_resources import measure_idle_cores
from rigrec.daemon.space import folder_problem
from rigrec.daemon.waiting import wait_until
from rigrec.errors import InputError, NoDaemonError, RefusedError, RigrecError
from rigrec.storage.layout import FOLDER_MODE
from rigrec.transport.keys import load_key
from rigrec.transport.runtime import find_daemon
from rigrec.worker.capture import CAPTURE_VARIABLE

_WATCH_S = 2.0
_CAPTURE_S = 3.0

Result = dict[str, str]


def check_host(rig: Rig, host: str) -> list[Result]:
    results, devices = [], rig.devices_on(host)
    for name, device in devices.items():
        try:
            results += [_result(name, finding.level, finding.message) for finding in device.driver.check()]
        except (RigrecError, OSError) as error:
            results.append(_result(name, "error", str(error)))
    if len(rig.hosts) > 1:
        try:
            load_key(rig.settings.keys)
        except InputError as error:
            results.append(_result("hosts", "error", str(error)))
    with ExitStack() as stack:
        try:
            runtime = find_daemon(rig.path, host)
        except NoDaemonError:
            runtime = stack.enter_context(Daemon(_alone(rig, host), host)).runtime
        client = Client(runtime)

        def has_settled() -> bool:
            time.sleep(0.1)
            return all(client.status()["devices"][name]["state"] != "connecting" for name in devices)

        wait_until(has_settled, max((device.driver.startup_s for device in devices.values()), default=0) + 5)
        idle_cores = measure_idle_cores(_WATCH_S)  # long enough to measure the streams' rates too
        status = client.status()
        loads = {name: fields and Load(**fields) for name, fields in client.command("loads").items()}
        for check in features.hooks("check"):
            results += [_result("rig", finding.level, finding.message) for finding in check(rig, host, client)]
    reported = {(result["subject"], result["message"]) for result in results}
    streaming = (_streaming(name, status["devices"][name], status["alarms"]) for name in devices)
    results += [result for result in streaming if (result["subject"], result["message"]) not in reported]
    for alarm in status["alarms"]:
        if not alarm["key"].endswith(":link"):
            results.append(_result(alarm["key"].partition(":")[0], "warning", alarm["message"]))
    free_bytes = status["hosts"][host]["disk_free_bytes"] or 0
    return results + _check_disk(
        rig.data_dir(host), free_bytes, loads, idle_cores if status["state"] == "idle" else None
    )


def capture(rig: Rig, host: str, folder: Path) -> list[Result]:
    """Check as usual, and keep in `folder` the results, each device's raw traffic and a short take."""
    try:
        folder.mkdir(FOLDER_MODE, parents=True)
    except FileExistsError:
        raise InputError(f"{folder} exists. Name a new folder for the capture.") from None
    os.environ[CAPTURE_VARIABLE] = str(folder.absolute())
    try:
        with Daemon(_alone(rig, host), host, data_dir=folder) as daemon:
            results = check_host(rig, host)
            daemon.conductor.start("capture", "1", force=True)
            time.sleep(_CAPTURE_S)
            daemon.conductor.stop()
    except RefusedError:
        if not any(folder.iterdir()):
            folder.rmdir()
        raise
    about = {"version": __version__, "python": sys.version, "system": platform.platform(), "results": results}
    (folder / "check.json").write_text(json.dumps(about, indent=1))
    return [
        *results,
        _result(str(folder), "ok", "captured. It holds what the devices sensed, so look before sharing it"),
    ]


def _alone(rig: Rig, host: str) -> Rig:
    """The rig cut down to one host, so that trying its devices neither needs nor disturbs the others."""
    if not rig.hosts:
        return rig
    settings = rig.settings.model_copy(update={"leader": host})
    return replace(rig, settings=settings, hosts={host: rig.hosts[host]}, devices=rig.devices_on(host))


def _streaming(name: str, device: dict[str, Any], alarms: list[dict[str, Any]]) -> Result:
    if device["state"] == "resting":
        return _result(name, "ok", "resting, so not tried")
    if device["state"] not in ("streaming", "ended"):
        alarm = next((alarm["message"] for alarm in alarms if alarm["key"] == f"{name}:link"), "it did not deliver.")
        return _result(name, "error" if device["required"] else "warning", device["detail"] or alarm)
    rates = {key: stream["rate_hz"] for key, stream in device["streams"].items()}
    parts = [key + (f" at {rate_hz:.4g} Hz" if rate_hz else "") for key, rate_hz in rates.items()]
    parts += [f"skipped {count} {reason}" for reason, count in device["skipped"].items()]
    return _result(name, "ok", ", ".join(parts) or device["state"])


def _check_disk(
    data_dir: Path, free_bytes: int, loads: dict[str, Load | None], idle_cores: float | None
) -> list[Result]:
    if problem := folder_problem(data_dir):
        return [_result("disk", "error", problem)]
    findings = check_capacity(data_dir if data_dir.exists() else data_dir.parent, free_bytes, loads, idle_cores)
    return [_result(subject, finding.level, finding.message) for subject, finding in findings]


def _result(subject: str, level: str, message: str) -> Result:
    return {"subject": subject, "level": level, "message": message}
