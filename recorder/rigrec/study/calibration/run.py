"""Carries out one step from the caller's process: captures from every host, judges, and hands the daemon the result."""

import io
import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rigrec.errors import InputError
from rigrec.model.stream import StreamInfo
from rigrec.study.calibration import zones
from rigrec.study.calibration.checks import CHECKS
from rigrec.study.calibration.measurement import Measurement
from rigrec.study.calibration.steps import Step, side_of, steps_for

if TYPE_CHECKING:
    from rigrec.client import Client

Progress = Callable[[float], None]

_POLL_S, _MAX_S = 0.2, 600.0
_PART_BYTES = 2**19


def calibrate(
    client: Client,
    participant: str,
    step_name: str,
    device: str | None = None,
    seconds: float | None = None,
    weight_kg: float | None = None,
    on_progress: Progress | None = None,
) -> dict[str, Any]:
    state, progress = client.command("calibration", participant=participant), on_progress or (lambda left_s: None)
    steps = {step.name: step for step in steps_for(state["streams"])}
    if step_name not in steps:
        raise InputError(
            f"this rig has no step {step_name!r}. It has: {', '.join(steps) or 'none, as nothing streams'}."
        )
    step = steps[step_name]
    names = [name for name in step.streams if device in (None, name.partition("/")[0])]
    if not names:
        raise InputError(f"{step_name} is not for {device!r}, but for {', '.join(step.streams)}.")
    if seconds is not None and not (step.kind != "warm_up") <= seconds <= _MAX_S:
        raise InputError(f"a step lasts from 1 to {_MAX_S:g} s.")
    if weight_kg is not None and not 5 <= weight_kg <= 400:
        raise InputError(f"{weight_kg:g} kg is no body weight.")

    infos = {name: StreamInfo.from_json(state["streams"][name]["descriptor"]) for name in (*names, *step.opposite)}
    record_id, began_s = uuid.uuid4().hex[:16], time.monotonic()
    if step.kind == "warm_up":
        measured, raw = _warm_up(client, infos, state, state["warm_up_s"] if seconds is None else seconds, progress), {}
    else:
        raw = _capture(client, infos, seconds or step.seconds, progress)
        measured = _judged(step, names, infos, raw, state, seconds or step.seconds, weight_kg)
    _upload(client, record_id, {name: raw[name] for name in names if name in raw})
    result = {
        "step": step.name,
        "participant": participant,
        "passed": not any(m.problems for m in measured.values()),
        "problems": [
            {"stream": name, "fault": fault, "message": f"{name}: {message}"}
            for name, m in measured.items()
            for fault, message in m.problems.items()
        ],
        "streams": {n: {"passed": not m.problems, "serial": m.info.serial, **m.found} for n, m in measured.items()},
    }
    client.command("calibrated", 30, record_id=record_id, result=result, age_s=time.monotonic() - began_s)
    return result


def _warm_up(
    client: Client, infos: dict[str, StreamInfo], state: dict[str, Any], needed_s: float, progress: Progress
) -> dict[str, Measurement]:
    until_s = time.monotonic() + needed_s - min(state["streams"][name]["running_s"] for name in infos)
    while (left_s := until_s - time.monotonic()) > 0:
        progress(left_s)
        time.sleep(min(left_s, _POLL_S))
    devices, measured = client.status()["devices"], {name: Measurement(info, None) for name, info in infos.items()}
    for name, measurement in measured.items():
        device = devices[name.partition("/")[0]]
        measurement.fails("no_data", device["required"] and device["state"] not in ("streaming", "ended"))
    return measured


def _capture(client: Client, infos: dict[str, StreamInfo], seconds: float, progress: Progress) -> dict[str, Any]:
    """Raw values. Previews repeat the last second, so each batch is taken once, and none from before the step."""
    taken: dict[str, dict[tuple[int, int], Any]] = {name: {} for name in infos}
    until_s, is_first = time.monotonic() + seconds + _POLL_S, True
    while True:
        left_s = until_s - time.monotonic()
        for name, preview in client.command("previews", streams=list(infos)).items():
            if StreamInfo.from_json(preview["descriptor"]).layout == infos[name].layout:
                for batch in preview["batches"]:
                    taken[name].setdefault((batch["run"], batch["first"]), None if is_first else batch)
        if left_s <= 0:
            return {name: _decoded(infos[name], [b for b in taken[name].values() if b]) for name in infos}
        progress(min(left_s, seconds))
        time.sleep(_POLL_S)
        if is_first:  # a batch that was being gathered at the start may reach back before it
            is_first = left_s > seconds


def _decoded(info: StreamInfo, batches: Sequence[dict[str, Any]]) -> Any:
    values = np.frombuffer(b"".join(batch["data"] for batch in batches), info.dtype).reshape(-1, *info.shape)
    if info.kind != "points":
        return values
    sizes = np.frombuffer(b"".join(batch["sizes"] for batch in batches), "<u4")
    return np.split(values, np.cumsum(sizes // info.sample_bytes, dtype=np.int64))[:-1]


def _judged(
    step: Step,
    names: list[str],
    infos: dict[str, StreamInfo],
    raw: dict[str, Any],
    state: dict[str, Any],
    seconds: float,
    weight_kg: float | None,
) -> dict[str, Measurement]:
    measured = {}
    for name, info in infos.items():
        values = raw[name] if info.kind == "points" else info.in_units(raw[name])
        measured[name] = Measurement(info, values, state["earlier"].get(name, {}))
        due = 0 if info.kind in ("points", "cube") else math.ceil(seconds * (info.rate_hz or 0) / 2)
        measured[name].fails("no_data", len(values) < max(3, due))

    def wholes(streams: list[str]) -> Iterator[tuple[Measurement, zones.Zones]]:
        """What is judged as one, with the zones that it was joined from."""
        feet: dict[tuple[str, str], dict[str, Measurement]] = {}
        for name in (name for name in streams if not measured[name].problems):
            if infos[name].quantities == ("pressure",):
                foot = name.partition("/")[0], side_of(name, state["streams"][name])
                feet.setdefault(foot, {})[name] = measured[name]
            else:
                yield measured[name], {}
        yield from ((zones.joined(parts), parts) for parts in feet.values())

    opposite = [whole for whole, _ in wholes(step.opposite)]
    for whole, parts in wholes(names):
        CHECKS[step.kind](whole, opposite, weight_kg)
        zones.share_out(whole, parts)
    return {name: measured[name] for name in names}


def _upload(client: Client, record_id: str, raw: dict[str, Any]) -> None:
    """One file a device, so that a device can be redacted alone."""
    arrays: dict[str, dict[str, Any]] = {}
    for name, values in raw.items():
        device, _, stream = name.partition("/")
        if isinstance(values, list):
            arrays.setdefault(device, {})[f"{stream} points"] = np.array([len(cloud) for cloud in values], np.int64)
            values = np.concatenate(values or [np.empty(0)])
        arrays.setdefault(device, {})[f"{stream} values"] = values
    for device, named in arrays.items():
        np.savez(file := io.BytesIO(), **named)
        content = file.getbuffer()
        for at in range(0, len(content), _PART_BYTES):
            client.command("calibration_part", record_id=record_id, device=device, data=content[at : at + _PART_BYTES])
