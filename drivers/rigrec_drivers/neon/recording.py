"""A recording as the Companion app exports it: "<stream> ps<part>.raw" files, each beside its ".time"."""

import json
import re
import shutil
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import Clip, InputError, Log, LoggedStream
from rigrec_drivers.neon.streams import EYE_STATE_CHANNELS

_NEEDED = re.compile(r"(gaze|gaze_left|gaze_right|worn|eye_state|imu) ps(\d+)\.(raw|time)")
_SCENE = re.compile(r"Neon Scene Camera v1 ps(\d+)\.time")
_KEPT_INFO = ("recording_id", "start_time", "duration", "module_serial_number", "data_format_version", "app_version")
_MAX_INFO_BYTES = 2**20
_IMU = np.dtype([("ns", "<i8"), ("values", "<f4", (10,))])
_ACCEL_FIRST = [3, 4, 5, 0, 1, 2, 6, 7, 8, 9]

Series = tuple[NDArray[np.int64], NDArray[Any]]
"""Times and values."""


def read(path: Path) -> Log:
    folder = _locate(path)
    sums = _checksums(folder)
    for file in sorted(folder.iterdir()):
        if _NEEDED.fullmatch(file.name):
            _check(file, sums)
    files = sorted((int(m[2]), m[1]) for file in folder.glob("*.raw") if (m := _NEEDED.fullmatch(file.name)))
    found: dict[str, list[Series]] = {}
    for part in sorted({part for part, _ in files}):
        for name, series in _read_part(folder, part, {name for number, name in files if number == part}).items():
            found.setdefault(name, []).append(series)
    if not found:
        raise InputError(f"{folder} holds no gaze or IMU files. Copy the whole folder that the Companion app exports.")
    streams = {
        name: LoggedStream(
            np.concatenate([v for _, v in parts]), np.concatenate([t for t, _ in parts]) / 1e9, same_clock=True
        )
        for name, parts in found.items()
    }
    return Log(streams, str(_info(folder).get("module_serial_number") or ""), *_clips(folder, sums))


def keep(path: Path, copy: Path) -> None:
    """Without the videos, the wearer's name or the answers to the app's template."""
    folder = _locate(path)
    copy.mkdir()
    for file in folder.iterdir():
        if _NEEDED.fullmatch(file.name):
            shutil.copyfile(file, copy / file.name)
    info = {key: value for key, value in _info(folder).items() if key in _KEPT_INFO}
    (copy / "info.json").write_text(json.dumps(info), encoding="utf-8")


def _locate(path: Path) -> Path:
    patterns = ("info.json", "*/info.json", "*/*/info.json") if path.is_dir() else ()
    folders = next(filter(None, ([info.parent for info in sorted(path.glob(p))] for p in patterns)), [])
    if not folders:
        raise InputError(
            f"{path} is no Neon recording. Export one in the Companion app, and pass its folder, unzipped."
        )
    if len(folders) > 1:
        names = ", ".join(str(folder.relative_to(path)) for folder in folders[-10:])
        raise InputError(f"{path} holds {len(folders)} recordings. Pass the one of this take. The last are: {names}.")
    return folders[0]


def _info(folder: Path) -> dict[str, Any]:
    return _table(folder / "info.json", dict)


def _checksums(folder: Path) -> dict[str, int]:
    """The CRC-32 that the phone noted for each file."""
    manifest = folder / "manifest.json"
    return _table(manifest, lambda files: {f["name"]: int(f["crc"], 16) for f in files}) if manifest.exists() else {}


def _table(path: Path, convert: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return convert(json.loads(file.read(_MAX_INFO_BYTES)))
    except (OSError, LookupError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy the recording again.") from error


def _check(path: Path, sums: Mapping[str, int]) -> None:
    try:
        with path.open("rb") as file:
            crc = 0
            while path.name in sums and (block := file.read(2**20)):
                crc = zlib.crc32(block, crc)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Copy the whole recording again.") from error
    if crc != sums.get(path.name, crc):
        raise InputError(f"{path} is cut short or damaged: it fails the phone's checksum. Copy the recording again.")


def _clips(folder: Path, sums: Mapping[str, int]) -> tuple[list[Clip], list[str]]:
    """Those that are whole, and what is wrong with the others."""
    clips, remarks = [], []
    for _, time in sorted((int(m[1]), file) for file in folder.iterdir() if (m := _SCENE.fullmatch(file.name))):
        try:
            _check(time, sums)
            _check(time.with_suffix(".mp4"), sums)
        except InputError as error:
            remarks.append(str(error))
            continue
        if len(times_ns := np.fromfile(time, "<i8")):
            clips.append(Clip(time.with_suffix(".mp4"), times_ns / 1e9))
    return clips, remarks or [f"{folder} holds no scene video. Pass the whole export."] * (not clips)


def _read_part(folder: Path, part: int, names: set[str]) -> dict[str, Series]:
    def load(name: str, *layouts: Any, timed_by: str = "") -> Series:
        return _load(folder / f"{name} ps{part}.raw", folder / f"{timed_by or name} ps{part}.time", layouts)

    found = {}
    if "gaze" in names:
        # Not gaze_200hz.raw, which Pupil Cloud computes anew.
        times_ns, points = load("gaze", "(2,)<f4")
        found["gaze"] = times_ns, np.column_stack([points, load("worn", "u1", timed_by="gaze")[1] == 255])
    if names >= {"gaze_left", "gaze_right"}:
        sides = [load(f"gaze_{side}", "(2,)<f4", timed_by="gaze_right") for side in ("left", "right")]
        found["gaze_by_eye"] = sides[0][0], np.column_stack([points for _, points in sides])
    if "eye_state" in names:
        times_ns, values = load("eye_state", "(20,)<f4", "(14,)<f4")
        found["eye_state"] = (
            times_ns,
            np.pad(values, [(0, 0), (0, EYE_STATE_CHANNELS - values.shape[1])], constant_values=np.nan),
        )
    if "imu" in names:
        times_ns, rows = load("imu", _IMU)
        is_real = rows["values"][:, :6].any(axis=1)
        found["imu"] = times_ns[is_real], rows["values"][is_real][:, _ACCEL_FIRST]
    return found


def _load(raw: Path, time: Path, layouts: tuple[Any, ...]) -> Series:
    """Nothing in a file says how long a row is, so one that does not fit its times is refused."""
    try:
        count, rest = divmod(time.stat().st_size, 8)
        for layout in map(np.dtype, layouts):
            if not rest and raw.stat().st_size == count * layout.itemsize:
                return np.fromfile(time, "<i8"), np.fromfile(raw, layout)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}. Copy the whole recording again.") from error
    raise InputError(
        f"{raw} does not fit the {count} times in {time.name}: one is cut short. Copy the recording again."
    )
