"""The commands that run a daemon: record, serve and demo."""

import logging
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from rigrec.cli.app import (
    AsJson,
    Force,
    Host,
    Participant,
    RigFile,
    SessionId,
    answer,
    app,
    get_exit_code,
    seconds,
)
from rigrec.cli.views import summary_text, verdict_text
from rigrec.errors import InputError

Out = Annotated[Path | None, typer.Option(help="The data folder, in place of the rig file's.")]


@app.command()
def record(
    rig: RigFile,
    participant: Participant,
    session: SessionId,
    duration: Annotated[str | None, typer.Option(help="Stop after this long, such as 60 or 5m.")] = None,
    out: Out = None,
    force: Force = False,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a device that is down.")] = 10,
    host: Host = None,
    as_json: AsJson = False,
) -> None:
    """Record one take, with no service. The last line printed is its folder."""
    verdict = _record(rig, host, out, participant, session, duration, force, wait, show=False)
    answer(verdict, f"{verdict_text(verdict)}\n{verdict['folder']}", as_json)
    raise typer.Exit(get_exit_code(verdict))


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The data folder.")] = Path("recordings"),
    duration: Annotated[str, typer.Option(help="How long to record.")] = "15",
    as_json: AsJson = False,
) -> None:
    """Record a simulated DARai rig, with a dropout."""
    import rigrec
    from rigrec.packaged import packaged
    from rigrec.reader.summary import summary
    from rigrec.report import write_report

    number = 1
    while (out / "sub-demo" / f"ses-{number}").exists():
        number += 1
    verdict = _record(
        packaged("configs") / "demo.toml", None, out, "demo", str(number), duration, False, 30, not as_json
    )
    if verdict["check_errors"]:
        answer(verdict, verdict_text(verdict), as_json)
        raise typer.Exit(get_exit_code(verdict))
    take = rigrec.open(verdict["folder"])
    described, page = summary(take), write_report(take)
    answer(described | {"report": str(page)}, f"{summary_text(described)}\n\nOpen the report:\n{page}", as_json)
    raise typer.Exit(get_exit_code(verdict))


@app.command()
def serve(rig: RigFile, host: Host = None) -> None:
    """Run the daemon. Devices stream, and `rigrec start` begins a take."""
    from rigrec.cli.foreground import prepare
    from rigrec.config.rig import load_rig
    from rigrec.daemon.daemon import Daemon

    interrupted = prepare()
    with Daemon(load_rig(rig), host, service=True) as daemon:
        logging.info("rig %s is ready, as host %s", daemon.rig.settings.name, daemon.host)
        interrupted.wait()
    raise typer.Exit(get_exit_code(daemon.verdict) if daemon.verdict else 0)


def _record(
    path: Path,
    host: str | None,
    out: Path | None,
    participant: str,
    session: str,
    duration: str | None,
    force: bool,
    wait_s: float,
    show: bool,
) -> dict[str, Any]:
    from rich.console import Console

    from rigrec.cli.foreground import prepare, record_take
    from rigrec.config.rig import load_rig
    from rigrec.daemon.daemon import Daemon
    from rigrec.storage.layout import FOLDER_MODE, session_folder

    interrupted = prepare()
    duration_s = None if duration is None else seconds(duration)
    if duration_s == 0:
        raise InputError("--duration must be above 0. Leave it out to record until Ctrl-C.")
    session_folder(Path(), participant, session)  # a bad id is refused before any device is touched
    rig = load_rig(path)
    if out:
        out.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with Daemon(rig, host, data_dir=out, interrupted=interrupted) as daemon:

        def start() -> Any:
            daemon.wait_for_hosts(wait_s)
            return daemon.commands.for_users()["start"](
                participant=participant, session=session, force=force, wait_s=wait_s
            )

        return record_take(daemon, interrupted, start, duration_s, Console(stderr=not show), 6 if show else math.inf)
