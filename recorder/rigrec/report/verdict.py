"""The top of the page: whether the take is good, and all that speaks against it."""

from collections.abc import Iterator
from typing import Any

from rigrec.model.take_result import (
    COMPLETE,
    COULD_NOT_CHECK,
    INCOMPLETE,
    NOT_YET_CHECKED,
    UNVERIFIED,
    describe_unverified,
)
from rigrec.report.markup import Html, clock, counted, tag

_STYLES = {
    COMPLETE: ("good", "✓"),
    UNVERIFIED: ("neutral", "?"),
    NOT_YET_CHECKED: ("neutral", "…"),
    INCOMPLETE: ("bad", "✕"),
    COULD_NOT_CHECK: ("bad", "?"),
}
_REFILL_WAYS = {
    "download": "`rigrec recover`",
    "file": "`rigrec recover SESSION --device NAME --from FILE`, given its vendor's export",
}


def verdict(take: dict[str, Any], streams: dict[str, dict[str, Any]], spoilt: list[str]) -> Html:
    """`take` is the reader's summary."""
    warnings = [*_take_warnings(take, streams), *_stream_warnings(streams), *spoilt]
    style, sign = _STYLES[take["completeness"]]
    heading = take["completeness"].capitalize()
    if warnings and take["completeness"] in (COMPLETE, UNVERIFIED):
        style, sign = "warn", "!"
        heading += ", but needs a look"
    lines = [*warnings, *describe_unverified(streams), *_remarks(take, streams)]
    totals = {key: sum(s[key] for s in streams.values()) for key in ("samples", "lost", "refilled")}
    figures = {
        "long": clock(take["duration_s"]),
        "samples": f"{totals['samples']:,}",
        "lost": f"{totals['lost']:,}",
        "refilled": f"{totals['refilled']:,}",
        "on disk": f"{size / 1e9:.1f} GB" if (size := take["size_bytes"]) > 1e9 else f"{size / 1e6:.1f} MB",
    }
    return tag(
        f"section.verdict.{style}",
        tag("h2", tag("span.sign", sign), heading),
        tag("p", take["completeness_reason"]),
        tag("ul", (tag("li", line) for line in lines)),
        tag("div.figures", (tag("div", tag("b", value), name) for name, value in figures.items())),
    )


def _take_warnings(take: dict[str, Any], streams: dict[str, dict[str, Any]]) -> Iterator[str]:
    if take["state"] == "recording":
        yield "The take is still being recorded."
    if take["aborted"]:
        yield "The take was marked as aborted."
    yield from (f"Fault: {fault}" for fault in take["faults"])
    yield from (f"{name} holds no samples." for name, s in streams.items() if s["rate_hz"] and not s["samples"])


def _stream_warnings(streams: dict[str, dict[str, Any]]) -> Iterator[str]:
    for name, stream in streams.items():
        if gaps := stream["gaps"]:
            length_s = sum(gap["stop"] - gap["start"] for gap in gaps)
            causes = ", ".join(sorted({gap["cause"] for gap in gaps}))
            outcome = f"{stream['completeness']} ({causes}), for {length_s:.2f} s in all"
            yield f"{name}: {outcome}. {stream['completeness_reason']}"
        yield from (f"{name}: {notice}" for notice in stream["timing"]["notices"])


def _remarks(take: dict[str, Any], streams: dict[str, dict[str, Any]]) -> Iterator[str]:
    for entry in take["to_refill"]:
        yield f"{entry['device']} can still be refilled, with {_REFILL_WAYS[entry['how']]}."
    for name, stream in streams.items():
        if stream["refilled"]:
            yield f"{name}: {counted(stream['refilled'], 'sample')} came from the device's own memory."
    for device, counts in take["skipped"].items():
        yield from (f"{device} skipped {count:,} {why}." for why, count in counts.items())
    if take["forced"]:
        yield "The start was forced."
