"""The result of checking a take's files, and the one function that decides a whole take's completeness.

Each host checks its own files. Results travel as JSON and msgpack, and `stop --json` prints them, so keys are public.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Literal, NotRequired, TypedDict

COMPLETE: Final = "complete"
INCOMPLETE: Final = "incomplete"
UNVERIFIED: Final = "unverified"
NOT_YET_CHECKED: Final = "not yet checked"
COULD_NOT_CHECK: Final = "could not check"

TakeCompleteness = Literal["complete", "incomplete", "unverified", "not yet checked", "could not check"]
Interval = tuple[float, float]

_PENDING_REASON = "The files are still being written or read."
_FAILED_REASON = "The files were not read."


class Assessment(TypedDict):
    completeness: TakeCompleteness
    completeness_reason: str


class StreamResult(Assessment):
    """The counts are None unless they were read from the files."""

    samples: int | None
    lost: int | None
    gaps: int | None
    refilled: int | None
    gap_spans: list[Interval]
    bad_signal: dict[str, list[Interval]]
    causes: list[str]
    notices: list[str]


class Refill(TypedDict):
    device: str
    how: str


class Check(TypedDict):
    """Of one host's files, or of several hosts' after `merge_checks`."""

    provisional: bool
    """True while the check is running, and after it has failed."""
    check_errors: list[str]
    """Why files could not be checked, as sentences."""
    problems: list[str]
    """Defects that no single stream shows, such as a missing file, as sentences."""
    faults: list[str]
    absent: list[str]
    to_refill: list[Refill]
    streams: dict[str, StreamResult]
    duration_s: NotRequired[float]
    raw_frames: NotRequired[int]
    """Frames that were stored uncompressed, at the time of the check."""


class TakeIdentity(TypedDict):
    take_id: str
    participant: str
    session: str
    folder: str


class Redo(TypedDict):
    label: str
    start: float
    stop: float
    reasons: list[str]


class TakeResult(TakeIdentity, Check, Assessment):
    """What `stop` returns, and `status` has as `last_take`."""

    unreached: list[str]
    redo: NotRequired[list[Redo] | None]
    """None in place of an empty list, unless every host's files were checked."""
    not_done: NotRequired[list[str]]


def create_pending_check(stream_names: Iterable[str] = ()) -> Check:
    return _create_unread_check(stream_names, NOT_YET_CHECKED, _PENDING_REASON, [])


def create_failed_check(error: str, stream_names: Iterable[str] = ()) -> Check:
    return _create_unread_check(stream_names, COULD_NOT_CHECK, _FAILED_REASON, [error])


def merge_checks(checks: Mapping[str, Check]) -> Check:
    """`checks` is keyed by host. With several hosts, each fault and check error names its host."""
    merged = create_pending_check()
    merged["provisional"] = any(check["provisional"] for check in checks.values())
    for host, check in checks.items():
        prefix = f"host {host}: " if len(checks) > 1 else ""
        merged["check_errors"] += [prefix + error for error in check["check_errors"]]
        merged["faults"] += [prefix + fault for fault in check["faults"]]
        merged["problems"] += check["problems"]
        merged["absent"] += check["absent"]
        merged["to_refill"] += check["to_refill"]
        merged["streams"] |= check["streams"]
        if "raw_frames" in check:
            merged["raw_frames"] = merged.get("raw_frames", 0) + check["raw_frames"]
        if "duration_s" in check:
            merged.setdefault("duration_s", check["duration_s"])
    return merged


def assess_take(check: Check) -> Assessment:
    """A take is complete only if every host's files were read, nothing is missing, and every stream is complete."""
    if check["check_errors"]:
        return Assessment(completeness=COULD_NOT_CHECK, completeness_reason=" ".join(check["check_errors"]))
    if check["provisional"]:
        return Assessment(completeness=NOT_YET_CHECKED, completeness_reason=_PENDING_REASON)

    stream_values = [stream["completeness"] for stream in check["streams"].values()]
    defects = [*check["problems"], *(f"{device} delivered nothing." for device in check["absent"])]
    if check["faults"]:
        defects.append("The recorder had a fault.")
    reason = " ".join([_describe_counts(stream_values), *defects])
    completeness = INCOMPLETE if defects else get_worst_completeness(stream_values)
    return Assessment(completeness=completeness, completeness_reason=reason)


def get_worst_completeness(values: Iterable[TakeCompleteness]) -> TakeCompleteness:
    order = (COMPLETE, UNVERIFIED, INCOMPLETE, NOT_YET_CHECKED, COULD_NOT_CHECK)
    return max(values, key=order.index, default=COMPLETE)


def describe_unverified(streams: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """One line for each distinct reason, which names its streams and says what would make them verifiable."""
    names_by_reason: dict[str, list[str]] = {}
    for name, stream in streams.items():
        if stream["completeness"] == UNVERIFIED:
            names_by_reason.setdefault(stream["completeness_reason"], []).append(name)
    return [f"{', '.join(names)}: {UNVERIFIED}. {reason}" for reason, names in names_by_reason.items()]


def _describe_counts(stream_values: Sequence[TakeCompleteness]) -> str:
    counts = Counter(stream_values)
    parts = [f"{counts[COMPLETE]} of {len(stream_values)} streams complete"]
    parts += [f"{counts[value]} {value}" for value in (INCOMPLETE, UNVERIFIED) if counts[value]]
    return ", ".join(parts) + "."


def _create_unread_check(
    stream_names: Iterable[str], completeness: TakeCompleteness, reason: str, check_errors: list[str]
) -> Check:
    stream = StreamResult(
        completeness=completeness,
        completeness_reason=reason,
        samples=None,
        lost=None,
        gaps=None,
        refilled=None,
        gap_spans=[],
        bad_signal={},
        causes=[],
        notices=[],
    )
    streams = dict.fromkeys(stream_names, stream)
    return Check(
        provisional=True, check_errors=check_errors, problems=[], faults=[], absent=[], to_refill=[], streams=streams
    )
