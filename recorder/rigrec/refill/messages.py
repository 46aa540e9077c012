"""What `rigrec recover` says. Every sentence follows from the refilled take and from its comparison with the logs."""

from collections.abc import Iterator, Mapping

from rigrec.reader.patches import is_refillable
from rigrec.reader.session import Session
from rigrec.reader.stream import Stream
from rigrec.refill.checking import StreamCheck
from rigrec.refill.recover import Recovery


def describe_recovery(result: Recovery) -> Iterator[str]:
    device = result.device
    yield from (f"{stream}: {count} samples refilled" for stream, count in result.refilled.items())
    if not result.refilled:
        yield f"{device}: nothing was added."
    yield f"{device}: {result.verified_samples} samples were compared with its copy, and are equal."
    if result.erased:
        yield f"{device} was erased."
    yield from (f"{device}: {remark}" for remark in dict.fromkeys(result.remarks))


def describe_loss(stream: Stream, lost_count: int, result: Recovery | None) -> str:
    """`result` is that of the stream's device, if it was tried."""
    amount = f"{lost_count} samples still lost" if lost_count else "it still has gaps"
    return f"{stream.name}: {amount}; {_explain_loss(stream, result)}."


def list_unchecked(session: Session, device: str | None, results: Mapping[str, Recovery]) -> dict[str, str]:
    """Why a loss cannot be ruled out, by stream, device or host. Streams with gaps are left out."""
    reasons = {}
    for name, stream in session.items():
        if device not in (None, stream.device) or stream.info.quantities[0] == "health" or stream.gaps:
            continue
        result = results.get(stream.device)
        check = result.checks.get(name) if result else None
        if stream.completeness == "complete" or (check and check.equal_samples and not check.unmatched_samples):
            continue
        if check:
            sample_count = check.equal_samples + check.unmatched_samples
            reasons[name] = f"{check.unmatched_samples} of its {sample_count} samples were not found in its copy"
        else:
            reasons[name] = _explain_missing_check(stream, result)
    if device is None:
        recorded = {stream.device for stream in session.values()}
        for name, table in session.devices.items():
            if table["host"] in session.missing_hosts:
                reasons[name] = f"the folder of host {table['host']} is not here"
            elif name not in recorded:
                reasons[name] = "it delivered nothing"
    return reasons


def _explain_loss(stream: Stream, result: Recovery | None) -> str:
    check = result.checks.get(stream.name) if result else None
    if check and check.unlisted_samples:
        return f"{check.unlisted_samples} of them are in its copy and in no listed gap, and could not be placed"
    if not any(gap.is_loss for gap in stream.gaps):
        return "they went with a redaction"
    return _explain_checked_loss(check) if check else _explain_missing_check(stream, result)


def _explain_checked_loss(check: StreamCheck) -> str:
    if check.logged_gap_samples is None:
        return "could not check whether its copy holds them"
    if check.logged_gap_samples:
        return f"its copy holds {check.logged_gap_samples} samples of that time, which could not be placed"
    return "its copy lacks them"


def _explain_missing_check(stream: Stream, result: Recovery | None) -> str:
    method = stream.session.devices.get(stream.device, {}).get("refill", "none")
    if method == "none":
        return "the device keeps no copy"
    if not is_refillable(stream.info):
        return "such streams are not refilled"
    if result is None and method == "download":
        return f"its memory was not read, so run this again with `--device {stream.device}`"
    if result is None:
        return f"pass its export with `--device {stream.device} --from FILE`"
    if stream.info.has_own_file and result.has_clips:
        return "its copy's clips could not be compared there"
    return "its copy has no such stream"
