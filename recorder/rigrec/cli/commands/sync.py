"""The command that measures delays from claps and stomps."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rigrec.cli.app import EXIT_INCOMPLETE, AsJson, SessionFolder, answer, app, seconds
from rigrec.cli.views import table
from rigrec.errors import InputError

if TYPE_CHECKING:
    from rigrec.reader.session import Session

_OUTCOMES = {
    "reference": "the reference",
    "corrected": "stored",
    "unchanged": "no change: within the error of the delay that applies",
    "doubtful": "not stored: its gestures are too few, or disagree",
    "unseen": "did not see the gesture",
}
_ADVICE = "Point to a clap or a stomp with --at SECONDS. Three of them, in an uneven rhythm, are best."

Moments = Annotated[list[str] | None, typer.Option(metavar="SECONDS", help="Look near this moment. Repeatable.")]


@app.command()
def sync(
    session: SessionFolder,
    at: Moments = None,
    reference: Annotated[str | None, typer.Option(help="The device whose delay stays as it is.")] = None,
    other: Annotated[Path | None, typer.Option("--with", help="Merge this take of another unit instead.")] = None,
    other_at: Moments = None,
    prefix: Annotated[str | None, typer.Option(help="For the merged streams. By default their rig's name.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the delays, or with --with that merge.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Store nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure each device's constant delay from claps or stomps. Exits 1 if none was, 3 if some are doubtful."""
    from rigrec.reader.session import Session
    from rigrec.reader.summary import write_summary

    if other is None and (other_at or prefix):
        raise InputError("--other-at and --prefix need --with.")
    if (other and reference) or (remove and (at or other_at or reference or prefix)):
        raise InputError("--reference does not go with --with, and --remove goes only with --with and --dry-run.")
    take, at_s = Session(session), [seconds(text) for text in at or ()]
    if remove:
        code = _remove(take, other, dry_run, as_json)
    elif other:
        code = _merge(take, Session(other), at_s, [seconds(text) for text in other_at or ()], prefix, dry_run, as_json)
    else:
        code = _delays(take, at_s, reference, dry_run, as_json)
    if not dry_run and len((edited := Session(session)).folder.events) > len(take.folder.events):
        write_summary(edited)
    raise typer.Exit(code)


def _delays(take: Session, at_s: list[float], reference: str | None, dry_run: bool, as_json: bool) -> int:
    from rigrec.analysis.sync import delays

    found = delays.measure(take, at_s, reference)
    if not dry_run:
        delays.store(take, found)
    outcomes, words = (
        {delay.outcome for delay in found},
        _OUTCOMES | {"corrected": "would be stored"} if dry_run else _OUTCOMES,
    )
    rows = [
        [
            *(delay.device, _ms(delay.delay_s), _ms(delay.error_s)),
            "" if delay.confidence is None else f"{delay.confidence:.2f}",
            *(len(delay.gestures_s) or "", delay.stream or "", words[delay.outcome]),
        ]
        for delay in found
    ]
    lines = [table(["device", "delay ms", "± ms", "confidence", "gestures", "seen in", ""], rows, right=range(1, 5))]
    if len(found) < 2:
        lines = ["No gesture can be compared: it takes two devices with audio, accel, gyro, pressure, EMG or pictures."]
    elif "reference" not in outcomes:
        shared = f"that {reference} and another device" if reference else "that two devices"
        lines.append(f"Found no gesture {shared} surely saw, so nothing was stored. {_ADVICE}")
    elif any(take[name].kind == "audio" for name in take):
        lines.append("A microphone's delay includes the sound's way to it, 2.9 ms a metre.")
    answer({"delays": list(map(asdict, found)), "dry_run": dry_run}, "\n".join(lines), as_json)
    return 1 if "reference" not in outcomes else EXIT_INCOMPLETE if "doubtful" in outcomes else 0


def _merge(
    take: Session,
    other: Session,
    at_s: list[float],
    other_at_s: list[float],
    prefix: str | None,
    dry_run: bool,
    as_json: bool,
) -> int:
    from rigrec.analysis.sync import merging
    from rigrec.analysis.sync.pairing import SURE

    prefix = merging.choose_prefix(take, other, prefix)
    found = merging.measure(take, other, at_s, other_at_s)
    if found is None or found.confidence < SURE:
        why = f"It is unsure which gestures are the same (confidence {found.confidence:.2f})" if found else ""
        text = f"{why or 'Found no gesture in one take or both'}, so nothing was merged. "
        text += "Point to one clap or stomp in each, with --at SECONDS and --other-at SECONDS."
        answer({"merge": None, "confidence": found and found.confidence, "dry_run": dry_run}, text, as_json)
        return 1
    if not dry_run:
        merging.store(take, other, prefix, found)
    drift = f"Its clock is {(found.rate - 1) * 1e6:+.1f} ppm slower."
    lines = [
        f"{other.path} starts at {found.offset_s:.4f} s ± {_ms(found.error_s)} ms, by {len(found.gestures_s)} "
        f"gestures in {' and '.join(found.streams)} (confidence {found.confidence:.2f}).",
        drift if found.rate != 1 else "Drift is unmeasured, and may add 3 ms a minute: that takes gestures far apart.",
        f"Its streams {'would be' if dry_run else 'are'} in this take as {prefix}.DEVICE/STREAM.",
    ]
    answer({"merge": asdict(found) | {"prefix": prefix}, "dry_run": dry_run}, "\n".join(lines), as_json)
    return 0


def _remove(take: Session, other: Path | None, dry_run: bool, as_json: bool) -> int:
    from rigrec.analysis.sync import delays, merging

    names = merging.prefixes_of(take, other) if other else list(delays.stored(take))
    if other and not dry_run:
        merging.remove(take, names)
    elif not dry_run:
        delays.remove(take)
    text = f"{'Would remove' if dry_run else 'Removed'} the {'merge' if other else 'delay'} of {', '.join(names)}."
    answer({"removed": names, "dry_run": dry_run}, text if names else "There is nothing to remove.", as_json)
    return 0


def _ms(time_s: float | None) -> str:
    return "" if time_s is None else f"{time_s * 1e3:.1f}"
