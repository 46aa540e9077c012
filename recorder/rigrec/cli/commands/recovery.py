"""The command that refills gaps."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rigrec.cli.app import EXIT_INCOMPLETE, AsJson, SessionFolder, answer, app, printable
from rigrec.errors import InputError, NoDaemonError, RefusedError, RigrecError

if TYPE_CHECKING:
    from rigrec.reader.session import Session
    from rigrec.refill.recover import Recovery

_PROGRESS_INTERVAL_S = 1.0


@app.command()
def recover(
    session: SessionFolder,
    device: Annotated[
        str | None, typer.Option(help="By default, every device with a memory and with gaps or an unverified signal.")
    ] = None,
    source: Annotated[Path | None, typer.Option("--from", help="The vendor's export, or the card's folder.")] = None,
    erase: Annotated[
        bool, typer.Option("--erase", help="Once no gap is left, clear the device's whole memory.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare a take with its devices' own copies, and refill what it lacks. Exits 3 if gaps are left."""
    from rigrec.reader.session import Session
    from rigrec.reader.summary import write_summary
    from rigrec.refill.messages import describe_loss, describe_recovery, list_unchecked

    take = Session(session)
    if device is None and (source or erase):
        raise InputError("--from and --erase need --device.")
    results: dict[str, Recovery] = {}
    failures = []
    lines = []
    for name, is_required in ({device: True} if device else _select_devices(take)).items():
        try:
            results[name] = _recover_device(take, name, source, erase)
        except RigrecError as error:
            if device:
                raise
            lines.append(f"{name}: {error}")
            if is_required:
                failures.append(lines[-1])
        else:
            lines += describe_recovery(results[name])

    take = Session(session)
    write_summary(take)
    still_lost = {name: s.lost for name, s in take.items() if s.gaps and device in (None, s.device)}
    for result in results.values():
        still_lost |= result.still_lost
    lines += [describe_loss(take[name], count, results.get(take[name].device)) for name, count in still_lost.items()]
    unchecked = list_unchecked(take, device, results)
    lines += [f"{name}: could not check for lost samples; {reason}." for name, reason in unchecked.items()]
    if not still_lost:
        scope = device or "the take"
        lines.append(
            f"No gap is listed in {scope}, but not all of it was checked."
            if unchecked
            else f"No gaps are left in {scope}."
        )
    recovered = list(map(asdict, results.values()))
    value = {"recovered": recovered, "failures": failures, "still_lost": still_lost, "unchecked": unchecked}
    answer(value, "\n".join(lines), as_json)
    raise typer.Exit(1 if failures else EXIT_INCOMPLETE if still_lost else 0)


def _select_devices(take: Session) -> dict[str, bool]:
    """The devices whose memory is worth downloading, each with whether it has gaps."""
    from rigrec.reader.patches import is_refillable

    has_gaps: dict[str, bool] = {}
    for stream in take.values():
        if take.devices.get(stream.device, {}).get("refill") != "download" or not is_refillable(stream.info):
            continue
        if stream.gaps:
            has_gaps[stream.device] = True
        elif stream.rate_hz and stream.completeness == "unverified":
            has_gaps.setdefault(stream.device, False)
    return has_gaps


def _recover_device(take: Session, device: str, source: Path | None, erase: bool) -> Recovery:
    from rigrec.driver.progress import handle_progress
    from rigrec.refill import recover as refill

    needs_device = take.devices.get(device, {}).get("refill") == "download" and (erase or not source)
    with _borrowed(take.rig, device) if needs_device else nullcontext(), handle_progress(_ProgressPrinter(device)):
        return refill.recover(take.path, device, source, erase=erase)


class _ProgressPrinter:
    """Writes whole lines to stderr, at most one a second after the first."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._due_s = 0.0

    def __call__(self, step: str, fraction: float | None) -> None:
        if time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + _PROGRESS_INTERVAL_S
            percentage = "" if fraction is None else f", {fraction:.0%}"
            print(printable(f"{self._device}: {step}{percentage}"), file=sys.stderr, flush=True)


@contextmanager
def _borrowed(rig: str, device: str) -> Iterator[None]:
    """Have a running daemon let go of the device meanwhile."""
    from rigrec.client import Client

    client = Client(rig)
    try:
        status = client.status()
    except NoDaemonError:
        status = None
    if status and status["take"]:
        raise RefusedError("the rig is recording, and needs the device. Run this after `rigrec stop`.")
    is_in_use = status is not None and status["devices"].get(device, {"state": "resting"})["state"] != "resting"
    if is_in_use:
        client.rest(device)
    try:
        yield
    finally:
        if is_in_use:
            client.restart(device)
