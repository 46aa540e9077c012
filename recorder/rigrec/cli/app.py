"""The Typer application, and the options and output that its commands share."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rigrec import __version__
from rigrec.cli.help import Sectioned
from rigrec.errors import InputError

EXIT_INCOMPLETE = 3
"""The take was saved, but the recorder itself could not store all that it was sent."""

app = typer.Typer(
    cls=Sectioned, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
calibrate_app = typer.Typer(rich_markup_mode=None)
app.add_typer(calibrate_app, name="calibrate", description="Calibrate a participant, or a room.")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RigFile = Annotated[Path, typer.Argument(metavar="RIG", help="The rig file.", readable=False)]
SessionFolder = Annotated[Path, typer.Argument(metavar="SESSION", help="A session's folder.")]
WhichRig = Annotated[
    str | None,
    typer.Option("--rig", envvar="RIGREC_RIG", help="A rig's name or file, if several are running."),
]
Host = Annotated[str | None, typer.Option(help="Which of the rig file's hosts this machine is.")]
Participant = Annotated[str, typer.Option("--participant", "-p", help="The participant's id.")]
SessionId = Annotated[str, typer.Option("--session", "-s", help="The session's id.")]
Force = Annotated[bool, typer.Option("--force", help="Start despite silent devices and the like. This is recorded.")]


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Record every sensor of a lab onto one timeline, and account for every sample."""
    if version:
        print(f"rigrec {__version__}")
        raise typer.Exit


def printable(text: str) -> str:
    """A device's or a user's words must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def answer(value: Any, text: str, as_json: bool) -> None:
    print(json.dumps(value) if as_json else printable(text), flush=True)


def get_exit_code(take_result: Mapping[str, Any]) -> int:
    """For the result of `stop`. A device's own loss, or an unverified stream, is no failure of the command."""
    return EXIT_INCOMPLETE if take_result["faults"] or take_result["check_errors"] else 0


def seconds(text: str) -> float:
    """A duration as people type it: 90, 20s, 1.5m, 2h or 1:30."""
    typed = text.strip().lower().replace(",", ".")
    if found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|s|m|min|h)?", typed):
        return float(found[1]) * {"ms": 1e-3, "m": 60, "min": 60, "h": 3600}.get(found[2], 1)
    if re.fullmatch(r"\d+(:[0-5]\d){1,2}(\.\d+)?", typed):
        return float(sum(float(part) * 60**at for at, part in enumerate(reversed(typed.split(":")))))
    raise InputError(f"{text!r} is not a duration. Write it like 90, 20s, 1.5m or 1:30.")
