"""One stream of an opened take."""

import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from rigrec.errors import InputError, require
from rigrec.model.gap import Gap
from rigrec.model.stream import StreamInfo
from rigrec.reader import calibration, pictures
from rigrec.reader.completeness import Assessment, Completeness, assess_completeness
from rigrec.reader.packets import Floats
from rigrec.reader.placement import Held, Placement
from rigrec.reader.rows import Quality
from rigrec.reader.values import BatchSource, ChunkDamageError

if TYPE_CHECKING:
    import pandas

    from rigrec.reader.session import Session


class Stream:
    """Times are seconds from the take's start. A window is [start, stop), by default the whole take."""

    def __init__(self, session: Session, name: str, info: StreamInfo) -> None:
        self.session, self.name, self.info = session, name, info

    def __repr__(self) -> str:
        return f"<Stream {self.name}: {self.kind}, {len(self)} samples, {len(self.gaps)} gaps>"

    def __len__(self) -> int:
        return int(self.placement.held.count.sum())

    @property
    def device(self) -> str:
        return self.name.partition("/")[0]

    @property
    def kind(self) -> str:
        return self.info.kind

    @property
    def channels(self) -> list[str]:
        return list(self.info.channels)

    @property
    def units(self) -> list[str]:
        return list(self.info.units)

    @property
    def serial(self) -> str:
        return self.info.serial

    @property
    def rate_hz(self) -> float | None:
        """Nominal; `timing.rate_hz` is measured."""
        return self.info.rate_hz

    @property
    def gaps(self) -> list[Gap]:
        return list(self.placement.gaps)

    @property
    def lost(self) -> int:
        return sum(gap.lost or 0 for gap in self.placement.gaps)

    @property
    def completeness(self) -> Completeness:
        """One of "complete", "incomplete" and "unverified". A pause or a redaction is no loss."""
        return self._assess_completeness().completeness

    @property
    def completeness_reason(self) -> str:
        """One or two sentences. For "unverified", they say what would make the stream verifiable."""
        return self._assess_completeness().reason

    @property
    def timing(self) -> Quality:
        return self.placement.quality

    @property
    def placement(self) -> Placement:
        return self.session.placement(self.name)

    def times(self, start: float | None = None, stop: float | None = None) -> Floats:
        """Reads no values."""
        return self._window(start, stop).times_s()

    def uncertainty(self, start: float | None = None, stop: float | None = None) -> Floats:
        """Of each sample's time, in seconds; NaN for samples that are timed by their arrival alone."""
        held = self._window(start, stop)
        return np.repeat(held.uncertainty_s.astype(float), held.count)

    def refilled(self, start: float | None = None, stop: float | None = None) -> NDArray[np.bool_]:
        """Which samples came from the device's own memory."""
        held = self._window(start, stop)
        return np.repeat(held.batch >= self.placement.live_batches, held.count)

    def read(
        self,
        start: float | None = None,
        stop: float | None = None,
        *,
        raw: bool = False,
        calibrated: bool | Literal["relative"] = False,
    ) -> tuple[Floats, Any]:
        """Times, and an array with one entry a sample; for text and point clouds, a list.

        With `raw`, values are as the device sent them: unscaled, YUYV not turned into RGB, JPEG as bytes.
        `calibrated` applies the participant's offsets and gains in force at each time, and keeps the units.
        "relative" gives EMG as a share of maximum effort, and insoles as a share of the standing load.
        """
        if calibrated:
            if raw or (calibrated == "relative" and self.kind != "signal"):
                raise InputError(f"{self.name} cannot be read {'both raw and calibrated' if raw else 'as relative'}.")
            times_s, values = self.read(start, stop)
            return times_s, calibration.apply(self, times_s, values, relative=calibrated == "relative")
        if self.info.is_picture:
            return self._read_pictures(start, stop, raw)
        while True:
            held, source = self._window(start, stop), self._source()
            try:
                if not self.info.is_rows:
                    return held.times_s(), list(source.items(held, self.info))
                values = source.rows(held, self.info)
                return held.times_s(), values if raw else self.info.in_units(values)
            except ChunkDamageError as damage:
                self._account_for(damage)

    def frames(
        self, start: float | None = None, stop: float | None = None, *, raw: bool = False
    ) -> Iterator[tuple[float, Any]]:
        """Each sample with its time, lazily and in bounded memory."""
        after_s = -math.inf if start is None else start
        while True:
            try:
                for time_s, frame in self._frames(self._window(after_s, stop), raw):
                    after_s = math.nextafter(time_s + 1e-9, math.inf)
                    yield time_s, frame
                return
            except ChunkDamageError as damage:
                self._account_for(damage)

    def coded_frames(self) -> Iterator[tuple[float, bytes, bool]]:
        """A video's packets as a decoder takes them: time, bytes, and whether it is a keyframe."""
        return pictures.coded(self._source(), self.placement, self.info)

    def to_pandas(self, start: float | None = None, stop: float | None = None, **options: Any) -> pandas.DataFrame:
        """Indexed by time, with a column a channel. A point cloud has a row a point."""
        pandas = require("pandas", "pandas")
        if self.info.is_picture or self.kind == "cube":
            raise InputError(f"{self.name} holds {self.kind}s, which make no table. Use frames() or read().")
        times_s, values = self.read(start, stop, **options)
        if self.kind == "points":
            times_s = np.repeat(times_s, [len(cloud) for cloud in values])
            values = np.concatenate([np.empty((0, *self.info.shape), self.info.dtype), *values])
        return pandas.DataFrame(values, pandas.Index(times_s, name="time"), self.channels)

    def _assess_completeness(self) -> Assessment:
        return assess_completeness(self.info, self.placement.gaps, self.timing, self.placement.unverified_s)

    def _frames(self, held: Held, raw: bool) -> Iterator[tuple[float, Any]]:
        source, info = self._source(), self.info
        if info.kind == "video" and not raw:
            yield from pictures.video(source, held, info)
        elif info.is_picture:
            yield from pictures.images(source, held, info, raw=raw)
        elif not info.is_rows:
            yield from zip(held.start_s.tolist(), source.items(held, info), strict=True)
        else:
            step = max(1, 2**24 // (info.sample_bytes * int(held.count.max(initial=1))))
            for part in (held[at : at + step] for at in range(0, len(held), step)):
                values = source.rows(part, info)
                yield from zip(part.times_s().tolist(), values if raw else info.in_units(values), strict=True)

    def _read_pictures(self, start: float | None, stop: float | None, raw: bool) -> tuple[Floats, Any]:
        times_s: list[float] = []
        is_bytes = raw and self.info.encoding not in ("raw", "yuyv")
        values: Any = [] if is_bytes else np.empty((0, *self.info.shape), self.info.dtype)
        for time_s, frame in self.frames(start, stop, raw=raw):
            if not times_s:  # filled in place, since stacking a list would need twice the memory
                count = len(self._window(start, stop))
                values = [None] * count if is_bytes else np.empty((count, *frame.shape), frame.dtype)
            values[len(times_s)] = frame
            times_s.append(time_s)
        return np.array(times_s, float), values[: len(times_s)]

    def _window(self, start: float | None, stop: float | None) -> Held:
        low_s, high_s = -math.inf if start is None else start, math.inf if stop is None else stop
        if math.isnan(low_s) or math.isnan(high_s):
            raise InputError(f"the window from {start} to {stop} s is not made of numbers.")
        held = self.placement.held
        return held if start is None and stop is None else held.between(low_s, high_s)

    def _source(self) -> BatchSource:
        return self.session.get_batch_source(self.name)

    def _account_for(self, damage: ChunkDamageError) -> None:
        warnings.warn(f"{damage}; what it held is now listed in `gaps`. Run `rigrec verify`.", stacklevel=3)
        self.session.note_damage(self.name, damage.file, damage.offset)
