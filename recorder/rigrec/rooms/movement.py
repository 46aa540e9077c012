"""Whether a camera still sees the room as it did when it was calibrated."""

from collections.abc import Iterator
from typing import Any

import imagecodecs
import numpy as np

from rigrec.analysis.lens import Array, Lens
from rigrec.client import Client
from rigrec.config.room import CalibratedCamera, Room
from rigrec.driver import Finding
from rigrec.errors import require
from rigrec.rooms import pictures
from rigrec.rooms.calibration import view_path

_STILL_DEG = 0.15
_LEAST_MATCHES = 12
# Furniture and people move too. A camera that has moved leaves almost nothing in place.
_LEAST_STILL_SHARE = 0.3
_WIDTH_PX = 960
_WAIT_S = 10.0
_AGAIN = "Run `rigrec calibrate room`."


def findings(room: Room, devices: list[str], client: Client) -> Iterator[Finding]:
    """For those of `devices` that are calibrated cameras, or should be."""
    assert room.calibration is not None
    infos, cameras = pictures.live_infos(client, streaming_only=True), room.calibration.cameras
    for name in sorted(pictures.camera_streams(infos).keys() - cameras.keys()):
        yield Finding(f"{name} has no pose in {room.path.name}. {_AGAIN}", "warning")
    for name in filter(cameras.__contains__, devices):
        stream = cameras[name].stream
        picture = next(pictures.live(client, [stream], _WAIT_S), None) if stream in infos else None
        if problem := _problem(room, name, cameras[name], picture):
            yield Finding(problem, "warning")


def shift_deg(before: Array, lens_before: Lens, now: Array, lens_now: Lens) -> float | None:
    """How far the room seems to have moved: 0 if enough of it has stayed, None if too little is recognised."""
    cv2 = require("cv2", "rooms")
    (rays_before, looks_before), (rays_now, looks_now) = _features(before, lens_before), _features(now, lens_now)
    if min(len(rays_before), len(rays_now)) < _LEAST_MATCHES:
        return None
    ranked = cv2.BFMatcher().knnMatch(looks_before, looks_now, k=2)
    pairs = [(best.queryIdx, best.trainIdx) for best, second in ranked if best.distance < 0.7 * second.distance]
    if len(pairs) < _LEAST_MATCHES:
        return None
    mine, theirs = np.transpose(pairs)
    angles_deg = np.degrees(np.linalg.norm(rays_before[mine] - rays_now[theirs], axis=1))
    return 0.0 if np.mean(angles_deg < _STILL_DEG) >= _LEAST_STILL_SHARE else float(np.nanmedian(angles_deg))


def _problem(room: Room, name: str, camera: CalibratedCamera, picture: pictures.Picture | None) -> str | None:
    unsure, path = f"cannot tell whether {name} has moved", view_path(room.path, name)
    if picture is None:
        return (
            f"{unsure}: {camera.stream} gave no single picture. A camera that rests, is down or sends video gives none."
        )
    if picture.info.serial != camera.serial:
        return f"{name} is now camera {picture.info.serial}, but {camera.serial} was calibrated. {_AGAIN}"
    try:
        before = imagecodecs.png_decode(path.read_bytes())
    except OSError, ValueError, RuntimeError:
        return f"{unsure}: {path} is missing or damaged. Copy it from the host that calibrated. {_AGAIN}"
    lens = Lens.of(camera.intrinsics)
    lens_now = Lens.of(picture.info.meta["intrinsics"]) if "intrinsics" in picture.info.meta else lens
    if picture.grey.shape != (lens_now.height, lens_now.width):
        return f"{name}'s pictures have another size than when its lens was measured. {_AGAIN}"
    moved_deg = shift_deg(before, lens, picture.grey, lens_now)
    if moved_deg is None:
        return f"{unsure}: it recognises too little of the room. Light it as before; if this stays, calibrate again."
    return (
        f"{name} has moved since the room was calibrated: its view is {moved_deg:.1f}° off. {_AGAIN}"
        if moved_deg
        else None
    )


def _features(grey: Array, lens: Lens) -> tuple[Array, Any]:
    """Their directions, and what they look like."""
    cv2, shrink = require("cv2", "rooms"), max(1.0, lens.width / _WIDTH_PX)
    small = cv2.resize(grey, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    small = cv2.convertScaleAbs(small, alpha=128 / max(float(small.mean()), 1))  # the lights may be dimmer today
    points, looks = cv2.SIFT_create(1500).detectAndCompute(small, None)
    rays = lens.rays((np.reshape([point.pt for point in points], (-1, 2)) + 0.5) * shrink - 0.5)
    return rays / np.linalg.norm(rays, axis=1, keepdims=True), looks
