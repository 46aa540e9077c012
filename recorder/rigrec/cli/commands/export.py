"""The command that takes data out of rigrec."""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rigrec.cli.app import AsJson, answer, app, seconds
from rigrec.cli.views import clock_time

if TYPE_CHECKING:
    from rigrec.export.job import Outcome

_FORMATS = "xdf, parquet, csv, wav, darai, bids, mp4, elan or rerun."
_MAX_NAMES_SHOWN = 8


@app.command()
def export(
    source: Annotated[str, typer.Argument(metavar="SESSION", help="A session's or a study's folder, or its URL.")],
    format_name: Annotated[str, typer.Option("--format", "-f", metavar="FORMAT", help=_FORMATS)],
    out: Annotated[Path, typer.Option("--out", "-o", help="A folder; or a file for xdf, mp4, elan and rerun.")],
    streams: Annotated[list[str] | None, typer.Option(help="Streams, devices or patterns: 'emg,*/depth'.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="Only the segments with this label; may be repeated.")] = None,
    level: Annotated[str | None, typer.Option(help="Only the segments of this level.")] = None,
    track: Annotated[str | None, typer.Option(help="Only the segments of this track.")] = None,
    begin: Annotated[str | None, typer.Option("--from", metavar="TIME")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME")] = None,
    calibrated: Annotated[bool, typer.Option("--calibrated", help="Apply the take's calibration steps.")] = False,
    release: Annotated[bool, typer.Option("--release", help="Treat one take as a study is treated.")] = False,
    include: Annotated[list[str] | None, typer.Option(help="What a release keeps: video,audio,notes,dates.")] = None,
    blur_faces: Annotated[bool, typer.Option("--blur-faces", help="Pass colour and IR through deface.")] = False,
    audio_command: Annotated[str | None, typer.Option(help="Pass audio through 'PROGRAM {in} {out}'.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=1024, help="Tasks at once; by default, one a core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    as_json: AsJson = False,
) -> None:
    """Export a take, its segments or a study. Run it again to resume.

    A study is exported for release: without colour and IR video, audio, notes and calendar dates, and with a card.
    """
    from rigrec.export import workers
    from rigrec.export.job import Job, Request
    from rigrec.export.selection import Selection

    begin_s, end_s = (None if text is None else seconds(text) for text in (begin, end))
    selection = Selection(_listed(streams), label or (), level, track, begin_s, end_s, calibrated)
    kept = [word.lower() for word in _listed(include)]
    request = Request(source, format_name.lower(), out, selection, release, kept, blur_faces, audio_command)
    job = Job(request, _progress())
    with workers.cluster(scheduler) if scheduler else workers.local(jobs) as crew:
        outcome = job.run(crew)
    answer(asdict(outcome), _outcome_text(outcome), as_json)


def _listed(values: list[str] | None) -> list[str]:
    return [word for value in values or () for word in value.replace(",", " ").split()]


def _progress() -> Callable[[float], None]:
    """One line that changes on a terminal; a line now and then in a log."""
    is_terminal = sys.stderr.isatty()
    began_s, shown_s = time.monotonic(), 0.0

    def show(fraction: float) -> None:
        nonlocal shown_s
        elapsed_s, is_over = time.monotonic() - began_s, fraction > 1 - 1e-9
        if is_over or elapsed_s - shown_s > (0.2 if is_terminal else 5):
            shown_s, left_s = elapsed_s, elapsed_s * (1 - fraction) / fraction
            line = f"{fraction:4.0%} after {clock_time(elapsed_s)}, about {clock_time(left_s)} to go"
            print(line, end="\r" if is_terminal and not is_over else "\n", file=sys.stderr, flush=True)

    return show


def _outcome_text(outcome: Outcome) -> str:
    from rigrec.export.privacy import PRIVATE

    lines = list(outcome.notices)
    if outcome.withheld:
        lines.append(f"For release, this leaves out: {'; '.join(PRIVATE[sort] for sort in outcome.withheld)}.")
    for why in dict.fromkeys(outcome.left_out.values()):
        names = [name for name, reason in outcome.left_out.items() if reason == why]
        more = f" and {len(names) - _MAX_NAMES_SHOWN} more" * (len(names) > _MAX_NAMES_SHOWN)
        lines.append(f"Left out ({why}): {', '.join(names[:_MAX_NAMES_SHOWN])}{more}")
    counts = [f"{outcome.files} file{'s' * (outcome.files != 1)}", f"{outcome.written_bytes / 1e6:.1f} MB written"]
    counts += [f"{outcome.kept} already there"] * bool(outcome.kept)
    counts += [f"{outcome.removed} of an earlier export removed"] * bool(outcome.removed)
    return "\n".join([*lines, f"{outcome.takes} take{'s' * (outcome.takes != 1)}: {', '.join(counts)}.", outcome.out])
