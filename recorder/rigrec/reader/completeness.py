"""Decides whether a stream holds every sample that its device produced. Nothing else decides this."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rigrec.model.gap import Gap
from rigrec.model.stream import StreamInfo
from rigrec.reader.rows import Quality

Completeness = Literal["complete", "incomplete", "unverified"]


class Assessment(NamedTuple):
    completeness: Completeness
    reason: str


def assess_completeness(
    info: StreamInfo, gaps: Sequence[Gap], quality: Quality, unverified_s: float | None
) -> Assessment:
    """A listed loss makes a stream incomplete. Without one, it is complete only if a loss would have been detected.

    `unverified_s` is the first time in the take at which the stream's loss check proves nothing.
    """
    losses = [gap for gap in gaps if gap.is_loss]
    if losses:
        return Assessment("incomplete", _describe_losses(losses))
    if info.reports_every_loss:
        return Assessment("complete", "The link reports every loss, and reported none.")
    if quality.loss_check and unverified_s is not None:
        return Assessment(
            "unverified",
            f"At {unverified_s:.1f} s the {quality.loss_check} cannot rule out a loss, as after a reset or at a "
            "changed rate. A counter that runs without a break would.",
        )
    if quality.loss_check:
        return Assessment("complete", f"The {quality.loss_check} shows no missing sample.")
    if not info.rate_hz:
        return Assessment("unverified", "Its samples have no regular rate, so only a device counter would show a loss.")
    if info.clock:
        return Assessment("unverified", "Its clock is too coarse or uneven to show a loss. A device counter would.")
    return Assessment("unverified", "Only arrival times were checked. A device counter or clock would show every loss.")


def _describe_losses(losses: Sequence[Gap]) -> str:
    gaps = "1 gap" if len(losses) == 1 else f"{len(losses)} gaps"
    lost_count = sum(gap.lost or 0 for gap in losses)
    if not lost_count:
        return f"Samples may be missing in {gaps}."
    samples = "1 sample is" if lost_count == 1 else f"{lost_count} samples are"
    if any(gap.lost is None for gap in losses):
        return f"At least {samples} missing in {gaps}."
    if not all(gap.exact for gap in losses):
        return f"About {samples} missing in {gaps}."
    return f"{samples} missing in {gaps}."
