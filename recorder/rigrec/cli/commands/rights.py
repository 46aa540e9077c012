"""The commands that show a study's progress, correct its takes and erase them."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rigrec.cli.app import EXIT_INCOMPLETE, AsJson, SessionFolder, WhichRig, answer, app, printable, seconds
from rigrec.cli.commands.control import client
from rigrec.cli.views import progress_text
from rigrec.errors import InputError, RefusedError

if TYPE_CHECKING:
    from rigrec.study.reach import Reach

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Erase without asking.")]
DataDir = Annotated[Path | None, typer.Option("--data-dir", help="The recordings' folder, when no daemon is running.")]


@app.command()
def study(data_dir: DataDir = None, rig: WhichRig = None, as_json: AsJson = False) -> None:
    """Show progress by participant and session, and what is not yet refilled or archived."""
    from rigrec.study.progress import combined
    from rigrec.study.reach import on_study

    reach = on_study("progress", data_dir, rig)
    progress = combined(list(reach.results.values())) | {"unreached": reach.unreached}
    answer(progress, progress_text(progress), as_json)


@app.command()
def relabel(
    folder: SessionFolder,
    participant: Annotated[str | None, typer.Option("--participant", "-p", help="The right id.")] = None,
    session: Annotated[str | None, typer.Option("--session", "-s", help="The right id.")] = None,
    rig: WhichRig = None,
    as_json: AsJson = False,
) -> None:
    """Correct a take's participant or session id, on every host."""
    if participant is None and session is None:
        raise InputError("give the right id with --participant or --session.")
    _rename(folder, participant, session, rig, as_json)


@app.command()
def abort(
    folder: Annotated[Path | None, typer.Argument(metavar="[SESSION]", help="By default, the newest take.")] = None,
    rig: WhichRig = None,
    as_json: AsJson = False,
) -> None:
    """Mark a take as aborted and set it aside, so that its id can be recorded again. Nothing is erased."""
    if folder is None:
        status = client(rig).status()
        last = client(rig).stop(status["take"]["id"], aborted=True) if status["take"] else status["last_take"]
        if last is None:
            raise InputError("the daemon has recorded no take. Name the session's folder.")
        folder = Path(last["folder"])
    _rename(folder, None, None, rig, as_json)


@app.command()
def redact(
    folder: SessionFolder,
    begin: Annotated[str, typer.Option("--from", metavar="TIME", help="Into the take, such as 90 or 1:30.")],
    end: Annotated[str, typer.Option("--to", metavar="TIME", help='Likewise, or "end".')],
    device: Annotated[list[str] | None, typer.Option(help="Only this device; may be repeated.")] = None,
    yes: Yes = False,
    rig: WhichRig = None,
    as_json: AsJson = False,
) -> None:
    """Erase a span of a take for good, on every host. Exits 3 if a host could not do it."""
    from rigrec.reader.session import Session
    from rigrec.study.reach import on_take

    take = Session(folder)
    from_s, to_s = seconds(begin), take.duration_s if end.lower() == "end" else min(seconds(end), take.duration_s)
    if from_s >= to_s:
        raise InputError(f"--from must come before --to, and within the take's {take.duration_s:.1f} s.")
    if unknown := [name for name in device or () if name not in take.devices]:
        raise InputError(f"the take has no device {unknown[0]!r}. It has: {', '.join(take.devices)}.")
    span = {"from_s": from_s, "to_s": to_s if to_s < take.duration_s else None, "devices": device or None}
    what = f"{from_s:.1f} to {to_s:.1f} s of participant {take.participant}, session {take.session}"
    _erase(partial(on_take, "redact", take, rig, **span), what, "yes", yes, as_json)


@app.command()
def withdraw(
    participant: str, data_dir: DataDir = None, yes: Yes = False, rig: WhichRig = None, as_json: AsJson = False
) -> None:
    """Erase all of a participant's recordings for good, on every host. Exits 3 if a host could not do it."""
    from rigrec.model.names import checked_name
    from rigrec.study.reach import on_study

    errand = partial(on_study, "withdraw", data_dir, rig, participant=checked_name("participant id", participant))
    _erase(errand, f"everything of participant {participant}", participant, yes, as_json)


def _erase(errand: Callable[..., Reach], what: str, password: str, yes: bool, as_json: bool) -> None:
    preview = errand(apply=False)
    if password != "yes" and not (preview.lines("changes") or preview.out_of_reach):
        raise InputError(f"found nothing of participant {password}. `rigrec study` lists the ids.")
    shown = [*_listed(f"This erases {what}:", preview.lines("changes") or ["(nothing is left here)"]), *_left(preview)]
    print(printable("\n".join(shown)), file=sys.stderr)
    if not yes:
        print(f"It cannot be undone. Type {password} to go on: ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip() != password:
            raise RefusedError("nothing was erased.")
    result = errand(apply=True)
    _conclude(result, [f"NOT erased: all or part of {what}." if result.is_partial else f"Erased {what}."], as_json)


def _rename(folder: Path, participant: str | None, session: str | None, rig: str | None, as_json: bool) -> None:
    from rigrec.reader.session import Session
    from rigrec.study.reach import rename

    done, names = rename(Session(folder), rig, participant, session)
    _conclude(done, done.lines("changes"), as_json, **names)


def _conclude(done: Reach, lines: list[str], as_json: bool, **more: Any) -> None:
    result = {"changes": done.lines("changes"), "not_reached": done.out_of_reach, **more}
    is_partial = done.is_partial
    answer(result, "\n".join([*["Only partly done."] * is_partial, *lines, *_left(done)]), as_json)
    raise typer.Exit(EXIT_INCOMPLETE if is_partial else 0)


def _left(reach: Reach) -> list[str]:
    return _listed("Out of reach, and for you to see to:", reach.out_of_reach)


def _listed(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []
