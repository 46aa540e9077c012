"""The commands that steer a running daemon."""

import json
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from rigrec.cli.app import EXIT_INCOMPLETE, AsJson, Force, Participant, SessionId, WhichRig, answer, app, get_exit_code
from rigrec.cli.views import clock_time, status_text, verdict_text
from rigrec.errors import InputError

if TYPE_CHECKING:
    from rigrec.client import Client

Device = Annotated[str, typer.Argument(help="A device's name in the rig file.")]


def client(rig: str | None) -> Client:
    from rigrec.client import Client

    return Client(rig)


def pairs(typed: list[str]) -> dict[str, str]:
    if odd := [text for text in typed if "=" not in text]:
        raise InputError(f"{odd[0]!r} is not KEY=VALUE. Put quotes around a value that has spaces.")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in typed)}


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    rig: WhichRig = None,
    as_json: AsJson = False,
) -> None:
    """Show the take, each host's disk, alarms, and every stream's rate and loss."""
    daemon = client(rig)
    now = daemon.status()
    if not watch:
        answer(now, status_text(now), as_json)
        return

    def wait(wait_s: float) -> bool:
        time.sleep(wait_s)
        return False

    try:
        while as_json:
            print(json.dumps(daemon.status()), flush=True)
            wait(1)
        from rich.console import Console

        from rigrec.cli import live_view

        live_view.watch(daemon.status, wait, Console(), log_every_s=1)
    except KeyboardInterrupt:
        return


@app.command()
def start(
    participant: Participant,
    session: SessionId,
    force: Force = False,
    condition: Annotated[list[str] | None, typer.Option("--condition", "-c", metavar="KEY=VALUE")] = None,
    countdown: Annotated[int | None, typer.Option(min=0, help="Seconds to count down: 3, or 0 with --json.")] = None,
    rig: WhichRig = None,
    as_json: AsJson = False,
) -> None:
    """Start a take on every host, or list every reason not to."""
    daemon, conditions = client(rig), pairs(condition or [])
    if count := (3 * (not as_json) if countdown is None else countdown):
        daemon.preflight(participant, session, force=force, starts_in_s=count)
        for left in range(count, 0, -1):
            print(f"{left}…", file=sys.stderr, flush=True)
            time.sleep(1)
    take = daemon.start(participant, session, force=force, conditions=conditions)
    lines = [f"Despite: {reason}" for reason in take["overridden"]]
    answer(
        take,
        "\n".join([*lines, f"Recording participant {participant}, session {session}.", take["folder"]]),
        as_json,
    )


@app.command()
def stop(
    abort: Annotated[
        bool, typer.Option("--abort", help="Mark the take as aborted. `rigrec abort` also frees its id.")
    ] = False,
    rig: WhichRig = None,
    as_json: AsJson = False,
) -> None:
    """Stop the take, wait for what is in flight, and say what it holds."""
    verdict = client(rig).stop(aborted=abort)
    answer(verdict, f"{verdict_text(verdict)}\n{verdict['folder']}", as_json)
    raise typer.Exit(get_exit_code(verdict))


@app.command()
def pause(rig: WhichRig = None, as_json: AsJson = False) -> None:
    """Stop storing, on every host, until `resume`."""
    take = client(rig).pause()
    lines = [f"Host {host} was not reached, and goes on storing until it is." for host in take["unreached"]]
    answer(take, "\n".join([f"Paused at {clock_time(take['elapsed_s'])}.", *lines]), as_json)
    raise typer.Exit(EXIT_INCOMPLETE if take["unreached"] else 0)


@app.command()
def resume(rig: WhichRig = None, as_json: AsJson = False) -> None:
    """Go on with a paused take."""
    take = client(rig).resume()
    lines = [f"Host {host} was not reached, and stays paused until it is." for host in take["unreached"]]
    answer(take, "\n".join([f"Recording again at {clock_time(take['elapsed_s'])}.", *lines]), as_json)
    raise typer.Exit(EXIT_INCOMPLETE if take["unreached"] else 0)


@app.command()
def restart(device: Device, rig: WhichRig = None, as_json: AsJson = False) -> None:
    """Reconnect a device, or wake it from rest."""
    client(rig).restart(device)
    answer({"device": device, "state": "connecting"}, f"{device} is reconnecting.", as_json)


@app.command()
def rest(device: Device, rig: WhichRig = None, as_json: AsJson = False) -> None:
    """Let go of a device until `restart`, as for a camera to cool."""
    client(rig).rest(device)
    answer({"device": device, "state": "resting"}, f"{device} rests until `rigrec restart {device}`.", as_json)
