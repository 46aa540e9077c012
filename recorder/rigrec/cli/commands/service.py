"""The command that installs the daemon as a service."""

from pathlib import Path
from typing import Annotated

import typer

from rigrec.cli.app import AsJson, Host, RigFile, answer, app

service_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(service_app, name="service", description="Run the daemon under systemd.")


@service_app.command()
def install(
    rig: RigFile,
    host: Host = None,
    root: Annotated[Path, typer.Option(help="Write beneath this folder, not beneath /.")] = Path("/"),
    as_json: AsJson = False,
) -> None:
    """Write the unit, user and udev files for this installation, and say what is left to do."""
    from rigrec import service
    from rigrec.config.rig import load_rig

    loaded = load_rig(rig)
    this_host = loaded.this_host(host)
    written, steps = list(map(str, service.install(loaded, this_host, root))), service.left_to_do(loaded, this_host)
    text = "\n".join([*(f"Wrote {path}" for path in written), "", "Left to do:", *steps])
    answer({"written": written, "left_to_do": steps}, text, as_json)
