"""Status, verdicts and summaries as plain text, which prints at once and reads the same in a log."""

from collections.abc import Mapping, Sequence
from typing import Any

from rigrec.model.take_result import COULD_NOT_CHECK, NOT_YET_CHECKED, describe_unverified

_MAX_GAPS_SHOWN = 20


def table(header: Sequence[str], rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join((cell.rjust if at in right else cell.ljust)(widths[at]) for at, cell in enumerate(row)).rstrip()
        for row in cells
    )


def clock_time(time_s: float) -> str:
    return f"{int(time_s // 3600)}:{int(time_s // 60 % 60):02}:{int(time_s % 60):02}"


def status_text(status: dict[str, Any], max_rows: int | None = None) -> str:
    take = status["take"]
    doing = status["state"]
    if take:
        doing += f" participant {take['participant']}, session {take['session']}, {clock_time(take['elapsed_s'])}"
    lines = [f"{status['rig']}: {doing}"]
    lines += [_host_line(name, host, len(status["hosts"]) > 1) for name, host in status["hosts"].items()]
    lines += [f"ALARM  {alarm['message']}" for alarm in status["alarms"]]
    lines += [f"refilling {refill['device']} in {refill['folder']}" for refill in status["refills"]]
    if not take and (last := status["last_take"]):
        lines.append(
            f"last take, participant {last['participant']}, session {last['session']}: {_format_outcome(last)}"
        )
        lines += [f"FAULT in the last take: {fault}" for fault in last["faults"]]
        lines += _format_redo(last)

    rows = []
    for name, device in sorted(status["devices"].items(), key=lambda item: item[1]["state"] == "streaming"):
        notes = [f"{key} {value:.3g}" for key, value in device["health"].items()]
        notes += [f"{count} {reason}" for reason, count in device["skipped"].items()]
        for stream_name, stream in device["streams"].items():
            rates = [_number(stream["rate_hz"]), _number(stream["expected_hz"])]
            state = "streaming" if device["state"] == "silent" and not stream["silent"] else device["state"]
            rows.append([f"{name}/{stream_name}", state, *rates, stream["samples"], stream["lost"], ", ".join(notes)])
            notes = []
        if not device["streams"]:
            rows.append([name, device["state"], "-", "-", 0, 0, ", ".join(notes)])
    shown = rows if max_rows is None else rows[: max(1, max_rows - len(lines) - 4)]
    header = ["stream", "state", "Hz", "expected", "samples", "lost", ""]
    more = [f"… and {len(rows) - len(shown)} more"] * (len(rows) > len(shown))
    return "\n".join([*lines, "", table(header, shown, right=range(2, 6)), *more])


def verdict_text(result: Mapping[str, Any]) -> str:
    """`result` is a TakeResult."""
    streams = result["streams"]
    rows = []
    for name, stream in streams.items():
        counts = ["-" if stream[key] is None else stream[key] for key in ("samples", "lost", "refilled")]
        causes = f" ({', '.join(stream['causes'])})" if stream["causes"] else ""
        rows.append([name, *counts, stream["completeness"] + causes])
    lines = [table(["stream", "samples", "lost", "refilled", "completeness"], rows, right=range(1, 4)), ""]
    lines += describe_unverified(streams)
    lines += [f"{name}: {notice}" for name, stream in streams.items() for notice in stream["notices"]]
    lines += _format_follow_ups(result)
    lines += _format_redo(result)
    if result.get("not_done"):
        lines.append(f"Not done: {', '.join(result['not_done'])}.")
    lines += [f"Host {host} was not reached. It stops when it is back." for host in result["unreached"]]
    if result["completeness"] == NOT_YET_CHECKED:
        lines.append("For the result, run `rigrec status` or `rigrec info` in a moment.")
    length = f", {result['duration_s']:.1f} s" if "duration_s" in result else ""
    lines.append(f"Participant {result['participant']}, session {result['session']}{length}: {_format_outcome(result)}")
    return "\n".join(lines)


def summary_text(summary: dict[str, Any]) -> str:
    state = summary["state"] + ", aborted" * summary["aborted"] + ", forced" * summary["forced"]
    lines = [
        f"Participant {summary['participant']}, session {summary['session']}, rig {summary['rig']}: {state}",
        f"{summary['started'][:19].replace('T', ' ')} UTC, {summary['duration_s']:.1f} s, "
        f"{summary['size_bytes'] / 1e6:.1f} MB",
        *(f"paused from {start_s:.1f} to {stop_s:.1f} s" for start_s, stop_s in summary["pauses"]),
        *(
            f"redacted from {r['from_s']:.1f} to {r['to_s']:.1f} s in {', '.join(r['devices'] or ['every device'])}"
            + ("" if r["erased"] else ": NOT YET ERASED. Run that `rigrec redact` again.")
            for r in summary["redacted"]
        ),
        "",
    ]
    streams = summary["streams"]
    rows = [
        [
            name,
            s["kind"],
            _number(s["timing"]["rate_hz"]),
            s["samples"],
            s["lost"],
            s["refilled"],
            *_timing(s["timing"]),
            s["completeness"],
        ]
        for name, s in streams.items()
    ]
    header = ["stream", "kind", "Hz", "samples", "lost", "refilled", "drift ppm", "± ms", "timed by", "completeness"]
    lines.append(table(header, rows, right=range(2, 8)))
    if not all(stream["timing"]["delay_known"] for stream in streams.values()):
        lines.append("* The link's constant delay is unmeasured, and not in ±. See `rigrec sync`.")
    gaps = sorted(((name, gap) for name, s in streams.items() for gap in s["gaps"]), key=lambda pair: pair[1]["start"])
    for name, gap in gaps[:_MAX_GAPS_SHOWN]:
        lost = "an unknown number" if gap["lost"] is None else f"{'about ' * (not gap['exact'])}{gap['lost']}"
        lines.append(f"gap in {name}: {gap['start']:.3f} to {gap['stop']:.3f} s, {lost} lost ({gap['cause']})")
    lines += [f"… and {len(gaps) - _MAX_GAPS_SHOWN} more gaps; --json lists all."] * (len(gaps) > _MAX_GAPS_SHOWN)
    lines += [f"{name}: {notice}" for name, s in streams.items() for notice in s["timing"]["notices"]]
    lines += [f"{name} skipped {n} {why}" for name, counts in summary["skipped"].items() for why, n in counts.items()]
    lines += describe_unverified(streams)
    lines += _format_follow_ups(summary)
    lines.append(f"Take: {_format_outcome(summary)}")
    return "\n".join(lines)


def progress_text(progress: dict[str, Any]) -> str:
    rows = []
    for take in progress["takes"]:
        left = {"refill": take["to_refill"], "activities": take["not_done"], "answers": take["unanswered"]}
        notes = [f"{what}: {_some(names)}" for what, names in left.items() if names and take["state"] != "aborted"]
        notes += ["not archived"] * bool(take["not_archived"]) + ["REDACTION UNFINISHED"] * take["erasing"]
        length = clock_time(take["duration_s"])
        rows.append(
            [take["participant"], take["session"], take["state"], length, take["completeness"], "; ".join(notes)]
        )
    lines = [table(["participant", "session", "state", "length", "completeness", "still to do"], rows, right=[3]), ""]
    for take in progress["takes"]:
        if take["completeness"] == COULD_NOT_CHECK:
            lines.append(f"Participant {take['participant']}, session {take['session']}: {_format_outcome(take)}")
    begun = dict.fromkeys(take["participant"] for take in progress["takes"])
    missing: dict[str, list[str]] = {}
    for entry in progress["missing"]:
        missing.setdefault(entry["participant"], []).append(entry["session"])
    lines += [f"Participant {p} still lacks session {', '.join(missing[p])}." for p in begun if p in missing]
    if waiting := [participant for participant in missing if participant not in begun]:
        lines.append(f"Not begun: {', '.join(waiting)}.")
    lines += [f"Withdrawn: {p}{'' if done else ', NOT YET ERASED'}." for p, done in progress["withdrawn"].items()]
    lines += [f"Unreadable: {problem}" for problem in progress["unreadable"]]
    lines += [
        f"Host {host} was not asked, so its refills and archives are not shown." for host in progress["unreached"]
    ]
    expected = progress["expected"]
    count = f"{expected - len(progress['missing'])} of {expected}" if expected else len(progress["takes"])
    return "\n".join([*lines, f"{count} takes recorded."])


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _format_outcome(take: Mapping[str, Any]) -> str:
    return f"{take['completeness']}. {take['completeness_reason']}"


def _format_redo(result: Mapping[str, Any]) -> list[str]:
    lines = [
        f"REDO {entry['label']} (from {clock_time(entry['start'])}): {'; '.join(entry['reasons'])}."
        for entry in result.get("redo") or ()
    ]
    if result["provisional"]:
        subject = "Further activities" if lines else "Activities"
        lines.append(f"{subject} to redo: {result['completeness']}.")
    return lines


def _format_follow_ups(take: Mapping[str, Any]) -> list[str]:
    ways = {
        "download": "from its memory",
        "file": "from its vendor's export, with `rigrec recover SESSION --device NAME --from FILE`",
    }
    lines = [f"Still to refill: {entry['device']}, {ways[entry['how']]}." for entry in take["to_refill"]]
    if raw_frames := take.get("raw_frames"):
        lines.append(f"{raw_frames} frames were stored raw. `rigrec compact`, or an idle daemon, compresses them.")
    return lines + [f"FAULT: {fault}" for fault in take["faults"]]


def _timing(timing: dict[str, Any]) -> list[str]:
    drift = "-" if timing["drift_ppm"] is None else f"{timing['drift_ppm']:+.0f}"
    error = "-" if timing["uncertainty_s"] is None else f"{timing['uncertainty_s'] * 1e3:.2f}"
    return [drift, error, timing["basis"] + " *" * (not timing["delay_known"])]


def _host_line(name: str, host: dict[str, Any], several: bool) -> str:
    if not host["reachable"]:
        return f"host {name}: UNREACHABLE"
    free = "unreachable" if host["disk_free_bytes"] is None else f"{host['disk_free_bytes'] / 1e9:.1f} GB free"
    parts = [f"disk {free}"]
    if host["disk_minutes"] is not None:
        parts.append(f"{host['disk_minutes']:,.0f} minutes left")
    if host.get("raw_frames"):
        parts.append(f"{host['raw_frames']} frames stored raw")
    if several and host["sync_error_s"]:
        parts.append(f"within {host['sync_error_s'] * 1e3:.2f} ms of the leader")
    return f"host {name}: {host['state']}, " * several + ", ".join(parts)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"
