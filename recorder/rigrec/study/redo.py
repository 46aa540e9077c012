"""Which activities to do again, while the participant is still here."""

from collections.abc import Collection, Iterator, Sequence

from rigrec.model.take_result import Check, Redo
from rigrec.reader.labels import MAIN_TRACK, Span
from rigrec.study.plan import StudyPlan


def to_redo(
    plan: StudyPlan,
    spans: Sequence[Span],
    pauses: Sequence[tuple[float, float]],
    check: Check,
    required: Collection[str],
) -> list[Redo]:
    """A spoilt activity is dropped from the list once it has been done well as often as the script asks."""
    activities = [span for span in spans if span.level == 1 and span.track == MAIN_TRACK]
    judged = [(span, list(_reasons(plan, span, pauses, check, required))) for span in activities]
    good = [span.label for span, reasons in judged if not reasons]
    return [
        {"label": span.label, "start": span.start, "stop": span.stop, "reasons": reasons}
        for span, reasons in judged
        if reasons and good.count(span.label) < max(1, plan.script.count(span.label))
    ]


def _reasons(
    plan: StudyPlan,
    span: Span,
    pauses: Sequence[tuple[float, float]],
    check: Check,
    required: Collection[str],
) -> Iterator[str]:
    recorded_s = span.stop - span.start - span.overlap_s(pauses)
    if span.is_short(pauses):
        yield f"it lasted {recorded_s:.1f} s, under the study's {span.min_s:g} s"
    allowed_s = recorded_s * plan.max_loss_percent / 100
    refillable = {entry["device"] for entry in check["to_refill"]}
    for name, stream in check["streams"].items():
        device = name.partition("/")[0]
        if device not in required:
            continue
        if (lost_s := span.overlap_s(stream["gap_spans"])) > allowed_s:
            yield f"{name} lost {lost_s:.1f} s" + ", unless its refill succeeds" * (device in refillable)
        for fault, stretches in stream["bad_signal"].items():
            if (bad_s := span.overlap_s(stretches)) > allowed_s:
                yield f"{name} was {fault} for {bad_s:.1f} s"
    yield from (f"{device} delivered nothing" for device in check["absent"] if device in required)
