"""Between pixels and directions. A pixel's centre has whole coordinates; x is right, y down and z ahead."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import InputError

Array = NDArray[Any]

# In these two the tangential terms act on the point after the radial ones have. The RealSense SDK treats them alike.
_IN_TURN = ("modified_brown_conrady", "inverse_brown_conrady")
_MODELS = ("none", "opencv", "brown_conrady", *_IN_TURN)
_WIDEST_RADIUS = 4.0


@dataclass(frozen=True)
class Lens:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "none"
    coeffs: tuple[float, ...] = ()
    """k1, k2, p1, p2, k3, k4, k5, k6, or the first few."""

    @classmethod
    def of(cls, intrinsics: Mapping[str, Any]) -> Lens:
        """From a descriptor's `meta["intrinsics"]`."""
        lens = cls(**{**intrinsics, "coeffs": tuple(intrinsics["coeffs"]) * (intrinsics["model"] != "none")})
        if lens.model not in _MODELS or not min(lens.fx, lens.fy) > 0:
            raise InputError(
                f"cannot use a {lens.model!r} lens of focal length {lens.fx:g}. Known: {', '.join(_MODELS)}."
            )
        return lens

    def project(self, points: Array) -> Array:
        """(…, 3) to pixels (…, 2). NaN behind the lens, and where its polynomial would fold back into the picture."""
        with np.errstate(all="ignore"):
            x, y = points[..., 0] / points[..., 2], points[..., 1] / points[..., 2]
            squared = x * x + y * y
            gain = np.where(
                (points[..., 2] > 0) & (squared < float(self._radii[0][-1]) ** 2), self._gain(squared), np.nan
            )
            dx, dy = self._tangential(x, y, gain)
            return np.stack([(x * gain + dx) * self.fx + self.cx, (y * gain + dy) * self.fy + self.cy], axis=-1)

    def rays(self, pixels: Array) -> Array:
        """(…, 2) to the points (…, 3) at z = 1 that they show. NaN outside the lens's circle."""
        seen_x, seen_y = (pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy
        x, y, (bent, gains) = seen_x, seen_y, self._radii[1:]
        dx: Any = 0.0
        dy: Any = 0.0
        for _ in range(5 if any(self._k[2:4]) else int(any(self._k))):  # the tangential terms are small
            gain = np.interp(np.hypot(seen_x - dx, seen_y - dy), bent, gains, right=np.nan)
            x, y = (seen_x - dx) / gain, (seen_y - dy) / gain
            dx, dy = self._tangential(x, y, gain)
        return np.stack([x, y, np.where(np.isnan(x), np.nan, 1)], axis=-1)

    def every_ray(self) -> Array:
        """(height, width, 3)."""
        return self.rays(np.dstack(np.meshgrid(np.arange(self.width), np.arange(self.height)))).astype(np.float32)

    @cached_property
    def _k(self) -> tuple[float, ...]:
        return (*self.coeffs, *[0.0] * 8)[:8]

    @cached_property
    def _radii(self) -> tuple[Array, Array, Array]:
        """True radii, what the lens bends them to, and the ratio, as far as one grows with the other."""
        true = np.linspace(0, _WIDEST_RADIUS, 8001)
        gains = self._gain(true**2)
        end = int(np.argmin(np.append(np.diff(true * gains) > 0, False))) + 1
        return true[:end], (true * gains)[:end], gains[:end]

    def _gain(self, squared: Array) -> Array:
        k1, k2, _, _, k3, k4, k5, k6 = self._k
        gain: Array = 1 + squared * (k1 + squared * (k2 + squared * k3))
        return gain / (1 + squared * (k4 + squared * (k5 + squared * k6))) if k4 or k5 or k6 else gain

    def _tangential(self, x: Array, y: Array, gain: Array) -> tuple[Array, Array]:
        (p1, p2), squared = self._k[2:4], x * x + y * y
        if self.model in _IN_TURN:
            x, y = x * gain, y * gain
        return 2 * p1 * x * y + p2 * (squared + 2 * x * x), 2 * p2 * x * y + p1 * (squared + 2 * y * y)
