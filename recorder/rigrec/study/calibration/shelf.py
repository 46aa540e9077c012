"""The daemon's side of calibration: the newest result of each step for each stream, waiting for a take.

Whoever was calibrated last wears the sensors, so a newer result always displaces an older one, even a failure.
"""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigrec.daemon.space import make_folders
from rigrec.errors import RefusedError
from rigrec.model.names import checked_name
from rigrec.reader.calibration import RAW_FOLDER
from rigrec.storage import layout
from rigrec.study.calibration.steps import Step, steps_for

if TYPE_CHECKING:
    from rigrec.daemon.daemon import Daemon
    from rigrec.daemon.take import Take
    from rigrec.study.desk import Desk

SHELF = ".calibration"
_log = logging.getLogger(__name__)

Result = dict[str, Any]


def shelved(data_dir: Path) -> Iterator[tuple[Path, Result]]:
    """Oldest first."""
    for path in sorted((data_dir / SHELF).glob("*.json")):
        with suppress(OSError, ValueError):  # what cannot be read counts as missing
            yield path, json.loads(path.read_text())


def unshelve(path: Path, result: Result) -> None:
    for name in result["raw"].values():
        path.with_name(name).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


class Shelf:
    def __init__(self, daemon: Daemon, desk: Desk) -> None:
        self._daemon, self._desk, self._data_dir = daemon, desk, daemon.recorder.data_dir
        self._parts: dict[str, dict[str, bytearray]] = {}
        self._lock = threading.RLock()

    def streams_here(self) -> dict[str, Any]:
        intake, now_ns = self._daemon.intake, self._daemon.intake.clock.now_ns()
        return {
            name: {
                "descriptor": stream.info.json,
                "serial": stream.info.serial,
                "side": intake.rig.devices[name.partition("/")[0]].options.side,
                "running_s": (now_ns - stream.opened_ns) * 1e-9,
            }
            for name, stream in intake.streams.items()
        }

    def state(self, participant: str) -> dict[str, Any]:
        checked_name("participant id", participant)
        take = self._daemon.recorder.take
        if take and take.name.participant != participant:
            raise RefusedError(f"participant {take.name.participant} is being recorded, not {participant}.")
        streams, earlier = self._streams(), dict[str, Result]()
        newest = self._newest(streams)
        for (_, name), result in newest.items():
            if result["participant"] == participant and result["streams"][name]["passed"]:
                earlier[name] = earlier.get(name, {}) | result["streams"][name]
        steps = [
            {key: getattr(step, key) for key in ("kind", "title", "instruction", "seconds")}
            | {
                "step": step.name,
                "optional": step.optional and step.kind not in self._desk.plan.calibration.required,
                "devices": list(dict.fromkeys(name.partition("/")[0] for name in step.streams)),
                "state": min(_states(step, step.streams, newest, participant).values(), key=_WORST_FIRST.index),
            }
            for step in steps_for(streams)
        ]
        return {
            "streams": streams,
            "steps": steps,
            "earlier": earlier,
            "warm_up_s": self._desk.plan.calibration.warm_up_s,
        }

    def gate(self, participant: str) -> list[str]:
        if not (kinds := self._desk.plan.calibration.required):
            return []
        streams, devices, reasons = self._streams(), self._daemon.rig.devices, []
        newest = self._newest(streams)
        for step in (step for step in steps_for(streams) if step.kind in kinds):
            names = [name for name in step.streams if devices[name.partition("/")[0]].options.required]
            states = _states(step, names, newest, participant)
            for state in dict.fromkeys(state for state in states.values() if state != "passed"):
                which = ", ".join(name for name in names if states[name] == state)
                remedy = f"Run `rigrec calibrate --participant {participant} --step {step.name}`."
                verb = "has" if state == "failed" else "is"
                reasons.append(f"calibration {step.name} {verb} {state} for {which}. {remedy}")
        return reasons

    def add_part(self, record_id: str, device: str, data: bytes) -> None:
        with self._lock:
            parts = self._parts.setdefault(checked_name("calibration id", record_id), {})
            parts.setdefault(checked_name("device", device), bytearray()).extend(data)
            for abandoned in list(self._parts)[:-4]:
                del self._parts[abandoned]

    def add(self, record_id: str, result: Result, age_s: float) -> None:
        """`age_s` is how long ago the step began."""
        with self._lock:
            parts, take = self._parts.pop(checked_name("calibration id", record_id), {}), self._daemon.recorder.take
            take = take if take and take.state in ("recording", "paused") else None
            take = take if take and take.name.participant == result["participant"] else None
            began_ns = self._daemon.intake.clock.now_ns() - round(age_s * 1e9)
            is_recorded = take and take.state == "recording" and take.controls[-1]["at_ns"] < began_ns
            if is_recorded and result["step"] != "empty_room":  # whose samples are its result
                parts = {}  # the take has them
            raw = {device: f"{record_id}-{device}.npz" for device in parts}
            result = result | {"utc_ns": time.time_ns(), "seconds": age_s, "raw": raw}
            try:
                make_folders(self._data_dir, folder := self._data_dir / SHELF)
                for device, content in parts.items():
                    layout.replace_file(folder / raw[device], memoryview(content), durable=True)
                number = 1 + max((int(path.stem) for path, _ in shelved(self._data_dir)), default=0)
                layout.replace_file(folder / f"{number:09}.json", json.dumps(result).encode(), durable=True)
                self._drop_displaced()
            except OSError as error:
                raise RefusedError(f"cannot keep the calibration in {folder}: {error.strerror}.") from None
            if take:
                self._copy_raw(take, result)
                ago_s = min(age_s, self._daemon.conductor.describe(take)["elapsed_s"])
                self._daemon.conductor.annotate("calibration", result, ago_s, take.name.id)

    def begin(self) -> None:
        """Gives the take that has just started its participant's calibration."""
        take = self._daemon.recorder.take
        if take is None or not any(shelved(self._data_dir)):
            return
        newest = self._newest(self._streams())
        for result in {id(result): result for result in newest.values()}.values():
            if result["participant"] == take.name.participant:
                streams = {n: s for n, s in result["streams"].items() if newest.get((result["step"], n)) is result}
                self._copy_raw(take, result)
                self._daemon.conductor.annotate(
                    "calibration", result | {"streams": streams, "time_s": 0.0, "before": True}
                )

    def _copy_raw(self, take: Take, result: Result) -> None:
        folder = take.folder / self._daemon.host / RAW_FOLDER
        for name in result["raw"].values():
            try:
                folder.mkdir(layout.FOLDER_MODE, exist_ok=True)
                layout.replace_file(folder / name, (self._data_dir / SHELF / name).read_bytes())
            except OSError as error:
                _log.warning("the take lacks the raw data of calibration %s: %s", result["step"], error.strerror)

    def _streams(self) -> dict[str, Any]:
        found = self._daemon.conductor.on_all("streams_here", 3).values()
        return {name: stream for part in found if isinstance(part, dict) for name, stream in part.items()}

    def _newest(self, streams: dict[str, Any]) -> dict[tuple[str, str], Result]:
        """By step and stream, without what has expired or was of another unit of that device."""
        since_ns = time.time_ns() - self._desk.plan.calibration.valid_h * 3600e9
        return {
            (result["step"], name): result
            for _, result in shelved(self._data_dir)
            for name, stream in result["streams"].items()
            if result["utc_ns"] > since_ns and streams.get(name, stream)["serial"] == stream["serial"]
        }

    def _drop_displaced(self) -> None:
        seen: set[tuple[str, str]] = set()
        for path, result in reversed(list(shelved(self._data_dir))):
            keys = {(result["step"], name) for name in result["streams"]}
            if keys <= seen:
                unshelve(path, result)
            seen |= keys


_WORST_FIRST = ("failed", "someone else's", "missing", "passed")


def _states(step: Step, names: list[str], newest: dict[tuple[str, str], Result], participant: str) -> dict[str, str]:
    def state(name: str) -> str:
        if (result := newest.get((step.name, name))) is None:
            return "missing"
        if result["participant"] != participant:
            return "someone else's"
        return "passed" if result["streams"][name]["passed"] else "failed"

    return {name: state(name) for name in names}
