"""The command that builds the environment for the L515 and the Kinect."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from rigrec.cli.app import AsJson, answer, app


@app.command("camera-env")
def build_camera_environment(
    directory: Annotated[Path, typer.Argument(file_okay=False, help="Where to build it.")] = Path(".venv-cameras"),
    python: Annotated[str, typer.Option(metavar="PATH", help="A Python 3.11 interpreter.")] = "python3.11",
    as_json: AsJson = False,
) -> None:
    """Build the Python 3.11 environment for an L515 or a Kinect, and print the rig file's `python` line."""
    from rigrec.camera_env import build_environment

    print(f"Building {directory}…", file=sys.stderr)
    interpreter = str(build_environment(directory, python))
    answer({"python": interpreter}, f"python = {json.dumps(interpreter, ensure_ascii=False)}", as_json)
