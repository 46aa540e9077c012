"""The ChArUco board: printing it, and finding it in a picture."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rigrec.analysis.lens import Array
from rigrec.errors import InputError, require

# A marker is 6 cells wide with its border, so a square of 8 cells draws exactly.
_CELLS, _MARKER_CELLS = 8, 6
_MARGIN_MM = 10
_LEAST_CORNERS = 8


@dataclass(frozen=True)
class Sighting:
    time_s: float
    ids: Array
    pixels: Array


@dataclass(frozen=True)
class Board:
    columns: int
    rows: int
    square_mm: float

    @classmethod
    def typed(cls, squares: str, square_mm: str) -> Board:
        counts = re.fullmatch(r"\s*(\d{1,2})\s*[x×*]\s*(\d{1,2})\s*", squares.lower())  # noqa: RUF001
        if not counts or not all(4 <= int(count) <= 14 for count in counts.groups()):
            raise InputError(f"{squares!r} is not a board. Write its squares across and down, 4 to 14 each, like 7x5.")
        size = re.fullmatch(r"\s*(\d{1,4}([.,]\d+)?)\s*(mm)?\s*", square_mm.lower())
        if not size or not 10 <= (size_mm := float(size[1].replace(",", "."))) <= 1000:
            raise InputError(f"{square_mm!r} is not the side of a square. Give it in millimetres, from 10 to 1000.")
        return cls(int(counts[1]), int(counts[2]), size_mm)

    @cached_property
    def corners_m(self) -> Array:
        """By id, on the plane z = 0."""
        return np.array(self._board.getChessboardCorners(), float).reshape(-1, 3)

    def svg(self) -> str:
        """At its true size, with a white margin."""
        cells, cell_mm = self._board.generateImage((self.columns * _CELLS, self.rows * _CELLS)), self.square_mm / _CELLS
        path = "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(cells < 128))
        width_mm, height_mm = (count * self.square_mm + 2 * _MARGIN_MM for count in (self.columns, self.rows))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width_mm:g}mm" height="{height_mm:g}mm" '
            f'viewBox="0 0 {width_mm:g} {height_mm:g}">\n<rect width="100%" height="100%" fill="white"/>\n'
            f'<path transform="translate({_MARGIN_MM} {_MARGIN_MM}) scale({cell_mm:g})" d="{path}"/>\n</svg>\n'
        )

    def find(self, grey: Array, time_s: float) -> Sighting | None:
        pixels, ids, _, _ = self._detector.detectBoard(grey)
        if ids is None or len(ids) < _LEAST_CORNERS or self._board.checkCharucoCornersCollinear(ids):
            return None
        return Sighting(time_s, ids.ravel(), pixels.reshape(-1, 2).astype(float))

    @cached_property
    def _board(self) -> Any:
        aruco, square_m = require("cv2", "rooms").aruco, self.square_mm / 1000
        markers = aruco.getPredefinedDictionary(aruco.DICT_4X4_100)
        return aruco.CharucoBoard((self.columns, self.rows), square_m, square_m * _MARKER_CELLS / _CELLS, markers)

    @cached_property
    def _detector(self) -> Any:
        return require("cv2", "rooms").aruco.CharucoDetector(self._board)
