"""What is wrong on this host just now, and who is told."""

import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from rigrec.daemon.intake import Intake
from rigrec.daemon.monitor import DeviceMonitor
from rigrec.daemon.recorder import Recorder
from rigrec.daemon.writer_load import Bottleneck

_DISK_WARNING_MINUTES = 10
_MAX_BACKLOG_S = 2.0
_MAX_BUFFER_USAGE = 0.5
_REMEDIES = {
    Bottleneck.DISK: "End other work on the disk, or use a faster one. Free CPU time also lowers the rate it needs.",
    Bottleneck.PROCESSOR: "End other programs on this host, or move devices to another.",
    Bottleneck.UNKNOWN: "End other work on this host.",
}
_MAX_RUNNING_COMMANDS = 8
_log = logging.getLogger(__name__)

Alarm = tuple[str, str]
"""A key that stays the same while the trouble lasts, and a message that says what to do."""


def device_alarms(intake: Intake, device: DeviceMonitor, state: str, now_ns: int) -> Iterator[Alarm]:
    name = device.device.name
    if state in ("silent", "down"):
        yield f"{name}:link", f"{name} is {state}: {device.advice(now_ns)}"
    for key, message in device.alarms.items():
        yield f"{name}:{key}", f"{name}: {message}"
    if (battery := device.health().get("battery_percent", 100)) < intake.rig.settings.min_battery_percent:
        yield f"{name}:battery", f"{name} has {battery:.0f}% battery. Charge or swap it."
    for stream in device.open_streams if state == "streaming" else ():
        if stream.is_off_rate(now_ns):
            rates = f"{stream.rate_hz(now_ns):.3g} Hz, not {stream.info.rate_hz:g}"
            yield (
                f"{stream.name}:rate",
                f"{stream.name} runs at {rates}. Check its link, and its rate in the rig file.",
            )


def disk_alarms(recorder: Recorder) -> Iterator[Alarm]:
    if (take := recorder.take) is None:
        return
    minutes = recorder.gauge.minutes_left
    if fault := take.disk.files.fault:
        lost = sum(take.disk.files.dropped_samples.values())
        yield (
            "disk:fault",
            f"NOT RECORDING: {fault}, {lost} samples lost. Free space in {recorder.data_dir} to resume.",
        )
    elif minutes is not None and minutes < _DISK_WARNING_MINUTES:
        yield "disk:low", f"the disk is full in {minutes:.1f} minutes. Free space in {recorder.data_dir}."
    load, usage = take.disk.load, recorder.intake.budget.usage
    shed_samples = sum(stream.shed for stream in recorder.intake.streams.values())
    load.sample(shed_samples)
    if take.disk.backlog_s > _MAX_BACKLOG_S or usage > _MAX_BUFFER_USAGE:
        cause = load.bottleneck
        yield "disk:slow", f"{cause} is not keeping up; the buffer is {usage:.0%} full. {_REMEDIES[cause]}"
    if shed_samples:
        cause = load.overflow_cause
        yield "overflow", f"{shed_samples} samples were shed because {cause} could not keep up. {_REMEDIES[cause]}"


class AlarmBoard:
    """Logs, journals and announces each alarm as it comes and goes."""

    def __init__(self, intake: Intake) -> None:
        self.active: dict[str, dict[str, Any]] = {}
        self._intake = intake
        self._commands: list[subprocess.Popen[bytes]] = []

    def update(self, alarms: Mapping[str, str]) -> None:
        now_ns, before = self._intake.clock.now_ns(), self.active
        self.active = {
            key: {
                "key": key,
                "message": message,
                "since_ns": before[key]["since_ns"] if key in before else now_ns,
            }
            for key, message in alarms.items()
        }
        self._commands = [command for command in self._commands if command.poll() is None]
        for key in alarms.keys() - before.keys():
            _log.warning("%s", alarms[key])
            self._announce("alarm", key, alarms[key])
        for key in before.keys() - alarms.keys():
            _log.info("over: %s", before[key]["message"])
            self._announce("alarm_over", key, before[key]["message"])

    def _announce(self, kind: str, key: str, message: str) -> None:
        self._intake.note(kind, key=key, message=message)
        rig = self._intake.rig
        if rig.settings.alarm_command and len(self._commands) < _MAX_RUNNING_COMMANDS:
            # In the environment, where no shell will read a device's words as a command.
            details = {"STATE": "raised" if kind == "alarm" else "over", "KEY": key, "MESSAGE": message}
            environment = os.environ | {
                f"RIGREC_ALARM_{name}": text.replace("\0", "") for name, text in details.items()
            }
            try:
                self._commands.append(
                    subprocess.Popen(
                        rig.settings.alarm_command,
                        env=environment,
                        cwd=rig.path.parent,
                        stdin=subprocess.DEVNULL,
                        stdout=2,
                    )
                )
            except OSError as error:
                _log.error("cannot run alarm_command: %s", error)
