"""Writes the emulated phone's recording as the Companion app exports one."""

import json
import zlib
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.driver import require
from rigrec_drivers.neon import fake_media

SCENE = "Neon Scene Camera v1 ps1"
_SOUND_HZ = 44_100

Series = tuple[NDArray[np.int64], NDArray[Any]]
"""The phone's times, and values. For the scene, the values are the frames' numbers."""


def write(folder: Path, serial: str, recorded: Mapping[str, Series]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "info.json").write_text(json.dumps({"module_serial_number": serial, "wearer_id": "w1"}))
    (folder / "wearer.json").write_text(json.dumps({"name": "participant"}))
    (gaze_ns, gaze), (imu_ns, imu), (scene_ns, numbers) = (recorded[name] for name in ("gaze", "imu", "scene"))
    files = {
        "imu": (imu_ns, np.column_stack([imu_ns[:, None].view("<f4"), imu[:, [3, 4, 5, 0, 1, 2, 6, 7, 8, 9]]])),
        "gaze": (gaze_ns, gaze[:, :2]),
        "worn": (gaze_ns, (gaze[:, 2] * 255).astype("u1")),
        "eye_state": (gaze_ns, gaze[:, 3:]),
    }
    for stem, (times_ns, rows) in files.items():
        (folder / f"{stem} ps1.raw").write_bytes(rows.tobytes())
        (folder / f"{stem} ps1.time").write_bytes(times_ns.tobytes())
    if len(numbers):
        (folder / f"{SCENE}.time").write_bytes(scene_ns.tobytes())
        write_clip(folder / f"{SCENE}.mp4", range(numbers[0, 0], numbers[-1, 0] + 1))
    listed = [{"name": p.name, "crc": f"{zlib.crc32(p.read_bytes()):x}"} for p in sorted(folder.glob("* ps1.*"))]
    (folder / "manifest.json").write_text(json.dumps(listed))


def write_clip(path: Path, frames: range) -> None:
    """Coded otherwise than the live streams. As in a real one, a keyframe comes every 2 s, and sound at 44.1 kHz."""
    av = require("av", "neon")
    pictures = [av.VideoFrame.from_ndarray(p, "rgb24").reformat(format="yuv420p") for p in fake_media.pictures()]
    with av.open(path, "w", "mp4") as container:
        options = {"preset": "veryfast", "x264-params": "keyint=60:scenecut=0:bframes=0:threads=1:log=-1"}
        video = container.add_stream("libx264", 30, options)
        video.codec_context.height, video.codec_context.width = fake_media.SCENE_SHAPE[:2]
        audio = container.add_stream("aac", _SOUND_HZ, {"aac_pns": "0"}, layout="mono", bit_rate=128_000)
        zero = frames.start * fake_media.AUDIO_HZ // 30
        for at, number in enumerate(frames):
            picture = pictures[number % 30]
            picture.pts, picture.time_base = at, Fraction(1, 30)
            samples = np.arange(*(np.array([number, number + 1]) * fake_media.AUDIO_HZ // 30))
            container.mux(video.encode(picture))
            container.mux(audio.encode(fake_media.sound_frame(fake_media.sound(samples), int(samples[0]) - zero)))
        container.mux([*video.encode(None), *audio.encode(None)])
