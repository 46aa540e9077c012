"""The dataset card of a release: how much there is, what is missing, how well it is aligned, and of what."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rigrec import __version__
from rigrec.export.part import Part, is_calibrated
from rigrec.export.privacy import PRIVATE, Privacy
from rigrec.export.text import printable
from rigrec.model.take_result import (
    COMPLETE,
    TakeCompleteness,
    assess_take,
    describe_unverified,
    get_worst_completeness,
)
from rigrec.reader.check import check_take

NAME = "README.md"


@dataclass
class _Totals:
    samples: int = 0
    lost: float = 0
    gaps: int = 0
    error_s: float = 0
    delay_known: bool = True
    completeness: TakeCompleteness = COMPLETE
    completeness_reason: str = ""
    calibrated_takes: set[tuple[str, str]] = field(default_factory=set)


@dataclass
class Card:
    seconds: float = 0
    takes: dict[tuple[str, str], TakeCompleteness] = field(default_factory=dict)
    """By participant and session id."""
    streams: dict[str, _Totals] = field(default_factory=lambda: defaultdict(_Totals))
    classes: dict[tuple[int, str, str], list[tuple[str, float]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def participants(self) -> list[str]:
        return sorted({participant for participant, _ in self.takes})

    def add(self, part: Part) -> None:
        pauses = part.session.pauses
        self.seconds += _recorded_s(part.start, part.stop, pauses)
        take_key = part.participant, part.session_id
        if take_key not in self.takes:
            self.takes[take_key] = assess_take(check_take(part.session))["completeness"]
        for label in part.labels:
            entry = part.participant, _recorded_s(label.start, label.stop, pauses)
            self.classes[label.level, label.track, label.label].append(entry)
        for stream in part.streams:
            totals, held = self.streams[stream.name], stream.placement.held.between(part.start, part.stop)
            totals.samples += int(held.count.sum())
            totals.completeness = get_worst_completeness([totals.completeness, stream.completeness])
            if totals.completeness == stream.completeness:
                totals.completeness_reason = stream.completeness_reason
            if is_calibrated(stream):
                totals.calibrated_takes.add(take_key)
            for gap in part.gaps(stream):
                inside_s = min(gap.stop, part.stop) - max(gap.start, part.start)
                totals.lost += (gap.lost or 0) * (inside_s / (gap.stop - gap.start) if gap.stop > gap.start else 1)
                totals.gaps += 1
            if len(held):  # NaN, for a stream that is timed by arrival, stays NaN
                totals.error_s = float(np.maximum(totals.error_s, np.percentile(held.uncertainty_s, 95)))
                totals.delay_known &= stream.timing.delay_known

    def text(self, format_name: str, privacy: Privacy, left_out: Mapping[str, str], notices: Sequence[str]) -> str:
        streams = [_format_stream_row(name, totals) for name, totals in sorted(self.streams.items())]
        unverified = describe_unverified({name: vars(totals) for name, totals in sorted(self.streams.items())})
        take_counts = sorted(Counter(self.takes.values()).items())
        of_tier = Counter[tuple[int, str]]()
        for (level, track, _), entries in self.classes.items():
            of_tier[level, track] += sum(length_s for _, length_s in entries)  # type: ignore[assignment]
        classes = []
        for (level, track, label), entries in sorted(self.classes.items()):
            length_s, people = sum(length_s for _, length_s in entries), len({who for who, _ in entries})
            share = f"{100 * length_s / (of_tier[level, track] or 1):.1f}"
            classes.append([level, track, label, len(entries), people, f"{length_s / 60:.2f}", share])
        handling = [
            f"Left out: {'; '.join(PRIVATE[sort] for sort in privacy.withheld)}." * bool(privacy.withheld),
            "Faces were blurred by deface, which can miss some."
            * (privacy.blur_faces and "video" not in privacy.withheld),
            "Audio was passed through a command." * bool(privacy.audio_command and "audio" not in privacy.withheld),
            *map(_escaped, notices),
        ]
        calibrated = [
            f"{_escaped(name)} in {len(totals.calibrated_takes)} of the takes"
            for name, totals in sorted(self.streams.items())
            if totals.calibrated_takes
        ]
        sections = [
            "# Dataset card",
            f"{len(self.participants)} participants, {len(self.takes)} takes, {self.seconds / 3600:.4g} hours. "
            f"Exported as {format_name} by rigrec {__version__}.",
            f"Calibration is applied to {', '.join(calibrated) or 'no stream'}.",
            "## Loss and sync",
            _table(["completeness", "takes"], take_counts),
            _table(["stream", "samples", "lost", "lost %", "gaps", "sync error, ms", "completeness"], streams),
            "Completeness describes the takes as they were recorded, including any part that was not exported. "
            "A stream's is that of its worst take.",
            *map(_escaped, unverified),
            "The sync error is the 95th percentile of the clock fit's uncertainty, in the stream's worst take. "
            "With *, the link's constant delay was not measured and comes on top.",
            "## Class balance",
            _table(["level", "track", "label", "segments", "participants", "minutes", "% of level"], classes),
            "## What is not here",
            *filter(None, handling),
            _table(["stream", "why"], sorted(left_out.items())),
        ]
        return "\n\n".join(sections) + "\n"


def _recorded_s(start_s: float, stop_s: float, pauses: Iterable[tuple[float, float]]) -> float:
    return stop_s - start_s - sum(max(0, min(stop_s, stop) - max(start_s, start)) for start, stop in pauses)


def _format_stream_row(name: str, totals: _Totals) -> list[object]:
    lost_percent = f"{100 * totals.lost / max(1, totals.samples + totals.lost):.3f}"
    return [name, totals.samples, round(totals.lost), lost_percent, totals.gaps, _error(totals), totals.completeness]


def _error(totals: _Totals) -> str:
    if not totals.samples or math.isnan(totals.error_s):
        return "unknown"
    return f"{totals.error_s * 1e3:.2f}" + " *" * (not totals.delay_known)


def _escaped(text: str) -> str:
    return "".join(f"\\{mark}" if mark in "\\|<>[]`&" else mark for mark in printable(text))


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = (" | ".join(_escaped(str(cell)) for cell in row) for row in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {line} |" for line in lines) if rows else "None."
