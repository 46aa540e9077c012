"""What each stream of a take saw: its gestures, told apart from walking and other noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rigrec.analysis.sync.onsets import Onset, halts, impacts, suddenness
from rigrec.errors import InputError
from rigrec.reader.labels import standing
from rigrec.reader.outline import Span
from rigrec.reader.packets import Floats
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream

NEAR_S = 3.0
_SIGNALS = ("audio", "accel", "gyro", "pressure", "force", "emg")
_PICTURES = ("color", "ir", "depth")
_WORDS = {"sync", "clap", "stomp"}
_BLOCK_S = 60.0
_CONTEXT_S = 6.0
_MOST_IN_A_ROW = 5
_MOST_PICTURE_SPANS = 8


@dataclass(frozen=True)
class Witness:
    """One quantity of one stream, and the gestures in the spans that were searched."""

    stream: str
    quantity: str
    spans: Sequence[Span]
    times_s: Floats
    errors_s: Floats
    strengths: Floats

    @property
    def device(self) -> str:
        return self.stream.partition("/")[0]


def moments(take: Session, at_s: Sequence[float]) -> list[float]:
    """Those given, or else those marked during the take."""
    for time_s in at_s:
        if not 0 <= time_s <= take.duration_s:
            raise InputError(f"{take.path} lasts {take.duration_s:.1f} s, so it has no moment at {time_s:g} s.")
    return sorted(at_s) or sorted(
        event["time_s"] + event.get("seconds", 0) / 2  # a calibration step is stamped at its start
        for event in standing(take.events(), "sync", "note", "mark", "label", "calibration")
        if event["time_s"] is not None and not event.get("before")
        if _WORDS & {str(event.get(key)).strip(" .!").lower() for key in ("kind", "text", "label", "step")}
    )


def witnesses(take: Session, near_s: Sequence[float]) -> list[Witness]:
    """Near those moments; with none, in the whole take."""
    streams = [take[name] for name in take.outline.descriptors]
    spans = _around(near_s, NEAR_S, take) or [(0.0, take.duration_s)]
    found = [
        _witness(stream, quantity, spans, [o for span in spans for o in _signal_onsets(stream, quantity, span)])
        for stream in streams
        for quantity in _SIGNALS
        if stream.kind in ("signal", "audio") and (quantity in stream.info.quantities or quantity == stream.kind)
    ]
    # Pictures are slow to decode, so they are searched only where it can help.
    seeing = {witness.device for witness in found if len(witness.times_s)}
    if not near_s and seeing:
        spans = _around(_best_attested(found), NEAR_S, take)
    for quantity in _PICTURES:
        for stream in streams:
            if stream.info.is_picture and quantity in stream.info.quantities and stream.device not in seeing:
                seeing.add(stream.device)
                found.append(_witness(stream, "motion", spans, [o for s in spans for o in _picture_onsets(stream, s)]))
    return found


def inside(times_s: Floats, spans: Sequence[Span]) -> np.typing.NDArray[np.bool_]:
    return np.asarray(np.searchsorted(np.ravel(spans), times_s, "right") % 2 == 1)


def _around(times_s: Sequence[float], reach_s: float, take: Session) -> list[Span]:
    spans: list[Span] = []
    for time_s in sorted(times_s):
        start_s = spans.pop()[0] if spans and time_s - reach_s <= spans[-1][1] else max(0.0, time_s - reach_s)
        spans.append((start_s, min(time_s + reach_s, take.duration_s)))
    return spans


def _best_attested(found: Sequence[Witness]) -> list[float]:
    """The moments at which most streams saw a gesture."""
    times_s = np.sort(np.concatenate([witness.times_s for witness in found]))
    votes = np.searchsorted(times_s, times_s + 0.3) - np.searchsorted(times_s, times_s - 0.3)
    chosen: list[float] = []
    for time_s in times_s[np.argsort(-votes, kind="stable")]:
        if len(chosen) < _MOST_PICTURE_SPANS and all(abs(time_s - other_s) > NEAR_S / 2 for other_s in chosen):
            chosen.append(float(time_s))
    return chosen


def _signal_onsets(stream: Stream, quantity: str, span: Span) -> Iterator[Onset]:
    info = stream.info
    columns = [at for at, own in enumerate(info.quantities) if quantity in (own, info.kind)]
    least_noise = 0.0 if info.dtype.startswith("float") else float(np.asarray(info.scale)[columns].max()) ** 2
    for start_s in np.arange(span[0] - _CONTEXT_S, span[1] + _CONTEXT_S, _BLOCK_S):
        stop_s = min(start_s + _BLOCK_S, span[1] + _CONTEXT_S)
        times_s, values = stream.read(start_s - 1, stop_s + 1)
        for onset in impacts(times_s, suddenness(values[:, columns], quantity), least_noise):
            if start_s <= onset.time_s < stop_s:
                yield onset


def _picture_onsets(stream: Stream, span: Span) -> list[Onset]:
    times_s, motion, before = [], [], None
    for time_s, frame in stream.frames(*span):
        step = max(1, frame.shape[0] // 180)
        planes = np.moveaxis(np.atleast_3d(frame)[::step, ::step], 2, 0)
        small = planes.astype(np.float32, "C").mean(axis=0)
        if before is not None:
            # Squared, so that two hands outweigh the noise of all the other pixels. Depth has holes that flicker.
            change = np.where((small > 0) & (before > 0), small - before, 0)
            times_s.append(time_s)
            motion.append(float(np.square(change).mean()))
        before = small
    return halts(np.array(times_s), np.array(motion))


def _witness(stream: Stream, quantity: str, spans: Sequence[Span], onsets: Sequence[Onset]) -> Witness:
    """A gesture stands out: nothing near it is much stronger, and it is not one of a long row, as steps are."""
    table = np.array(sorted(onsets), float).reshape(-1, 3)
    times_s, errors_s, strengths = table[np.diff(table[:, 0], prepend=-np.inf) > 0.1].T  # contexts overlap
    kept = inside(times_s, spans)
    for at in np.flatnonzero(kept):
        near, context = (
            strengths[slice(*np.searchsorted(times_s, times_s[at] + np.array([-reach_s, reach_s])))]
            for reach_s in (NEAR_S, _CONTEXT_S)
        )
        kept[at] = near.max() < 3 * strengths[at] and np.sum(context > strengths[at] / 2) <= _MOST_IN_A_ROW
        if kept[at]:
            errors_s[at] += np.nan_to_num(stream.uncertainty(times_s[at] - 0.1, times_s[at] + 0.1)).max(initial=0)
    return Witness(stream.name, quantity, spans, times_s[kept], errors_s[kept], strengths[kept])
