"""A participant's calibration, as a take keeps it and as reading applies it."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import DamageError
from rigrec.model.batch import Record

if TYPE_CHECKING:
    from rigrec.reader.session import Session
    from rigrec.reader.stream import Stream

RAW_FOLDER = "calibration"
STILL_M_S = 0.1
# A still point is the room's if the empty room had one this near, in this share of its frames.
_CLUTTER_M, _CLUTTER_SHARE = 0.15, 0.1


def calibrations(session: Session) -> list[Record]:
    """Every step's result, failed ones too, in the order in which they took effect."""
    return session.events("calibration")


def raw_data(session: Session, calibration: Record) -> dict[str, NDArray[Any]]:
    """By stream, as the device sent them. A step made while recording may have none: its samples are in the take."""
    found: dict[str, NDArray[Any]] = {}
    for device, name in calibration["raw"].items():
        if (path := session.path / calibration["host"] / RAW_FOLDER / name).exists():
            try:
                with path.open("rb") as file, np.load(file) as arrays:
                    found |= {f"{device}/{key.removesuffix(' values')}": arrays[key] for key in arrays}
            except BadZipFile, EOFError, ValueError:
                raise DamageError(f"{path} is damaged. Restore it from the archive.") from None
    return found


def apply(stream: Stream, times_s: NDArray[np.float64], values: Any, *, relative: bool) -> Any:
    """(value - offset) * gain, or for a radar the empty room taken out, by the last step that passed before the sample.

    `relative` also divides by the participant's reference, and gives NaN until there is one.
    """
    passed = [event for event in calibrations(stream.session) if event["streams"].get(stream.name, {}).get("passed")]
    if stream.kind in ("cube", "points"):
        return _without_room(stream, times_s, values, [event for event in passed if event["step"] == "empty_room"])
    in_force: dict[str, dict[str, float]] = {"offset": {}, "gain": {}, "reference": {}}
    passed = [event for event in passed if event["streams"][stream.name].keys() & in_force.keys()]
    if not passed and not relative:
        return values
    channels, out = stream.channels, np.array(values, float)
    results: list[Record] = [{}, *(event["streams"][stream.name] for event in passed)]
    for part, found in zip(_reigns(passed, times_s), results, strict=True):
        in_force = {key: known | found.get(key, {}) for key, known in in_force.items()}
        out[part] -= [in_force["offset"].get(channel, 0) for channel in channels]
        out[part] *= [in_force["gain"].get(channel, 1) for channel in channels]
        if relative:
            out[part] /= [in_force["reference"].get(channel, math.nan) for channel in channels]
    return out


def _reigns(steps: list[Record], times_s: NDArray[np.float64]) -> list[slice]:
    """The samples before the first step, and then those that each is in force for."""
    firsts = np.searchsorted(times_s, [-math.inf if step.get("before") else step["time_s"] for step in steps])
    return [slice(first, stop) for first, stop in pairwise([0, *firsts, len(times_s)])]


def _without_room(stream: Stream, times_s: NDArray[np.float64], values: Any, steps: list[Record]) -> Any:
    if steps and stream.kind == "cube":
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    for part, step in zip(_reigns(steps, times_s)[1:], steps, strict=True):
        if part.start >= part.stop:
            continue
        if stream.name not in (raw := raw_data(stream.session, step)):
            raise DamageError(
                f"the empty room's samples of {stream.name} are not in {step['host']}/{RAW_FOLDER}/. "
                "Unless they were redacted, copy that folder in; or read without `calibrated`."
            )
        if stream.kind == "cube":
            values[part] -= raw[stream.name].mean(axis=0)
        else:
            values[part] = _without_clutter(stream, values[part], raw[stream.name], len(raw[f"{stream.name} points"]))
    return values


def _without_clutter(stream: Stream, clouds: list[Any], room: NDArray[Any], frames: int) -> list[Any]:
    from scipy.spatial import KDTree

    place, velocity = list(map(stream.channels.index, "xyz")), stream.channels.index("velocity")
    tree = KDTree(room[:, place][np.isfinite(room[:, place]).all(axis=1)])

    def kept(cloud: NDArray[Any]) -> NDArray[Any]:
        is_room = (np.abs(cloud[:, velocity]) <= STILL_M_S) & np.isfinite(cloud[:, place]).all(axis=1)
        near = tree.query_ball_point(cloud[is_room][:, place], _CLUTTER_M, return_length=True)
        is_room[is_room] = near >= _CLUTTER_SHARE * frames
        return cloud.compress(~is_room, axis=0)

    return list(map(kept, clouds))
