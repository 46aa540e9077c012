"""Depth frames as metres, as points, and as the colour camera would have seen them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rigrec.analysis.lens import Array, Lens
from rigrec.analysis.pose import matrix_of, moved, room_poses
from rigrec.errors import InputError
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream

_UNIT_M = {"mm": 0.001, "m": 1.0}
# Neighbours overlap a little, or noise in depth would open cracks between them.
_OVERLAP = 1.15
_MOST_SPREAD_PX = 32


class DepthCamera:
    """One device of a take. Each method takes a frame of its depth stream, and gives NaN where there is no depth."""

    def __init__(self, take: Session, device: str, *, profile: str | Path | None = None) -> None:
        """`profile` is a room profile to take the pose from, in place of the take's own copy."""
        self._take, self._device, self._profile = take, device, profile
        self.depth = self._stream("depth")

    def metres(self, frame: Array) -> Array:
        """Along the optical axis, as float32."""
        info = self.depth.info
        scale_m = (
            info.meta.get("depth_scale_m") or _UNIT_M.get(info.units[0]) or self._meta(self.depth, "depth_scale_m")
        )
        if np.shape(frame)[-2:] != tuple(info.shape):
            raise InputError(f"a frame of {self.depth.name} is {info.shape}, not {np.shape(frame)}.")
        return np.where(frame > 0, frame.astype(np.float32) * np.float32(scale_m), np.float32(np.nan))

    def points(self, frame: Array, *, in_room: bool = False) -> Array:
        """(height, width, 3) in metres, in the depth camera's frame or in the room's."""
        points_m: Array = self._rays * self.metres(frame)[..., None]
        return moved(points_m, self.pose) if in_room else points_m

    def registered(self, frame: Array) -> Array:
        """For each pixel of the colour stream, metres along the colour camera's axis. The nearest surface wins."""
        if np.ndim(frame) > 2:
            raise InputError(f"registered() takes one frame at a time, not an array of {np.shape(frame)}.")
        lens, to_colour, reach_px = self._colour
        depth_m = self.metres(frame)
        is_valid = ~np.isnan(depth_m)
        points_m = moved(self._rays[is_valid] * depth_m[is_valid][:, None], to_colour)
        pixels, z_m = lens.project(points_m), points_m[:, 2]
        with np.errstate(all="ignore"):
            reach_px = np.minimum(reach_px[is_valid] * (depth_m[is_valid] / z_m)[:, None], _MOST_SPREAD_PX / 2)
        left, top = np.maximum(np.ceil(pixels - reach_px), 0).T
        right, bottom = np.minimum(np.floor(pixels + reach_px), np.float32([lens.width - 1, lens.height - 1])).T
        seen = np.flatnonzero((left <= right) & (top <= bottom))
        first = top[seen].astype(np.intp) * lens.width + left[seen].astype(np.intp)
        wide, high, z_m = (right - left)[seen], (bottom - top)[seen], z_m[seen]

        nearest_m = np.full(lens.height * lens.width, np.inf, np.float32)
        for down in range(int(high.max(initial=-1)) + 1):
            rows = np.flatnonzero(high >= down)
            for across in range(int(wide[rows].max()) + 1):
                rows = rows[wide[rows] >= across]
                np.minimum.at(nearest_m, first[rows] + (down * lens.width + across), z_m[rows])
        nearest_m[np.isinf(nearest_m)] = np.nan
        return nearest_m.reshape(lens.height, lens.width)

    @cached_property
    def pose(self) -> Array:
        """4x4, from the depth camera's frame into the room's."""
        poses = room_poses(self._take, self._profile)
        if self._device not in poses:
            raise InputError(f"the room was calibrated without {self._device}, or with another camera of that name.")
        return poses[self._device]

    @cached_property
    def _rays(self) -> Array:
        return Lens.of(self._meta(self.depth, "intrinsics")).every_ray()

    @cached_property
    def _colour(self) -> tuple[Lens, Array, Array]:
        """Its lens, the motion into its frame, and how far each depth pixel reaches either way in its picture."""
        colour = self._stream("color")
        lens = Lens.of(self._meta(colour, "intrinsics"))
        to_colour = np.linalg.inv(matrix_of(self._meta(colour, "to_depth")))
        far_px = lens.project(self._rays @ to_colour[:3, :3].T.astype(np.float32))
        size_px = np.abs(np.gradient(far_px, axis=0)) + np.abs(np.gradient(far_px, axis=1))
        usual_px = np.nanmedian(size_px[::8, ::8], axis=(0, 1))  # for near points that only parallax brings into view
        return lens, to_colour, np.where(size_px > usual_px / 2, size_px, usual_px) * (_OVERLAP / 2)

    def _stream(self, quantity: str) -> Stream:
        able = {s.device: s for s in self._take.values() if s.info.is_picture and quantity in s.info.quantities}
        if self._device not in able:
            raise InputError(
                f"the take has no {quantity} pictures of {self._device!r}, only of: {', '.join(able) or 'none'}."
            )
        return able[self._device]

    def _meta(self, stream: Stream, key: str) -> Any:
        if key not in stream.info.meta:
            raise InputError(f"the camera of {stream.name} gave no {key}, so this cannot be computed.")
        return stream.info.meta[key]
