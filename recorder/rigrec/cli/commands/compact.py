"""The command that compresses frames which were stored raw."""

import signal
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from rigrec.cli.app import EXIT_INCOMPLETE, AsJson, SessionFolder, answer, app, printable


@app.command()
def compact(
    session: SessionFolder,
    host: Annotated[str | None, typer.Option(help="Only this host's files. By default, all that are here.")] = None,
    now: Annotated[bool, typer.Option("--now", help="Do not wait for another take on this machine to end.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compress the frames that a busy host stored raw. Exits 3 if some are left."""
    from rigrec.archive.send import is_any_take_running
    from rigrec.jobs.compact import Compaction

    def log(text: str) -> None:
        print(printable(text), file=sys.stderr)

    def is_busy() -> bool:
        return not now and is_any_take_running()

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the temporary file is removed
    result = Compaction(session, host, is_busy=is_busy, log=log).run()

    lines = [f"{problem}." for problem in result.problems]
    if result.compacted_files:
        lines.append(
            f"Compressed {result.compacted_frames} frames, each equal to its original, "
            f"and freed {result.saved_bytes / 1e6:.1f} MB."
        )
    if result.raw_frames:
        lines.append(f"{result.raw_frames} frames are still raw. They read like any other.")
    else:
        lines.append("No raw frames are left here." if result.unchecked_hosts else "No raw frames are left.")
    lines += [f"Could not check host {name}: its files are not in this directory." for name in result.unchecked_hosts]
    answer(asdict(result), "\n".join(lines), as_json)
    raise typer.Exit(EXIT_INCOMPLETE if result.raw_frames or result.problems else 0)
