"""The commands for putting a rig together."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rigrec.cli.app import AsJson, Host, RigFile, answer, app
from rigrec.errors import InputError, RigrecError


@app.command()
def check(
    rig: RigFile,
    file_only: Annotated[bool, typer.Option("--file-only", help="Check the file, not the host or devices.")] = False,
    capture: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep raw traffic and a short take, to report a fault.")
    ] = None,
    host: Host = None,
    as_json: AsJson = False,
) -> None:
    """Check a rig file, this host, and that each device delivers."""
    from rigrec.config.rig import load_rig
    from rigrec.daemon import features
    from rigrec.daemon.checkup import capture as capture_host
    from rigrec.daemon.checkup import check_host

    loaded = load_rig(rig)
    for validate in features.hooks("validate"):
        validate(loaded)
    results = [{"subject": str(rig), "level": "ok", "message": f"devices: {len(loaded.devices)}"}]
    if capture:
        results += capture_host(loaded, loaded.this_host(host), capture)
    elif not file_only:
        results += check_host(loaded, loaded.this_host(host))
    is_ok = all(result["level"] != "error" for result in results)
    text = "\n".join(f"{result['level']:8}{result['subject']}: {result['message']}" for result in results)
    answer({"ok": is_ok, "results": results}, text, as_json)
    raise typer.Exit(0 if is_ok else 1)


@app.command()
def devices(
    python: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            envvar="RIGREC_CAMERA_PYTHON",
            exists=True,
            dir_okay=False,
            help="Search for depth cameras with this interpreter, which `rigrec camera-env` prints.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find what is attached, and print a rig file's table for each."""
    from rigrec.camera_env import CAMERA_DRIVERS, discover_cameras
    from rigrec.driver.registry import find_driver, installed_drivers
    from rigrec.model.names import plain_name

    found: dict[str, dict[str, Any]] = {}
    notes = []
    for name in sorted(installed_drivers()):
        try:
            attached = (
                discover_cameras(python, name) if python and name in CAMERA_DRIVERS else find_driver(name).discover()
            )
            for number, settings in enumerate(attached, 1):
                found[f"{plain_name(name)}_{number}"] = {"driver": name, **settings}
        except (RigrecError, OSError) as error:
            notes.append(f"# Not searched for {name}: {' '.join(str(error).split())}")
    tables = [_stanza(name, table) for name, table in found.items()] or ["# No device was found.\n"]
    answer({"devices": found, "notes": notes}, "\n".join([*tables, *notes]), as_json)


@app.command()
def emulate(
    driver: Annotated[str, typer.Argument(help="A driver's name.")],
    drift_ppm: Annotated[float, typer.Option(help="How fast the device's clock runs.")] = 40,
    drop_every: Annotated[float | None, typer.Option(min=1, help="Drop out for 1 s after so many seconds.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="At the end, save the device's own copy there, for `recover`.")
    ] = None,
) -> None:
    """Stand in for a device until Ctrl-C, and print the rig file's table that reaches it."""
    import shlex
    import shutil
    import tempfile
    from pkgutil import resolve_name

    from rigrec.cli.foreground import prepare
    from rigrec.driver import Emulator
    from rigrec.driver.registry import find_driver
    from rigrec.model.names import plain_name

    if (name := find_driver(driver, Path.cwd()).emulator) is None:
        raise InputError(f"the driver {driver!r} has no emulator. docs/devices.md says how to try it.")
    if export and resolve_name(name).export is Emulator.export:
        raise InputError(f"{driver} has no export. Leave out --export.")
    if export and export.exists():
        raise InputError(f"{export} exists. Name a new folder for the export.")
    interrupted = prepare()
    with (
        tempfile.TemporaryDirectory() as folder,
        resolve_name(name)(Path(folder), drift_ppm=drift_ppm) as emulator,
    ):
        for key, value in emulator.environment().items():
            print(f"# First: export {key}={shlex.quote(value)}")
        print(_stanza(plain_name(driver), {"driver": driver, **emulator.settings()}), flush=True)
        print("Running. Ctrl-C ends it.", file=sys.stderr)
        while not interrupted.wait(drop_every):
            emulator.drop_out()
            interrupted.wait(1)
            emulator.come_back()
        if export:
            export.mkdir(parents=True)
            print(shutil.move(emulator.export(), export))


@app.command()
def keygen(rig: RigFile) -> None:
    """Make the key that a rig of several hosts needs."""
    from rigrec.config.rig import load_rig
    from rigrec.transport.keys import create_key

    path = create_key(load_rig(rig).settings.keys)
    print(f"Copy this file to the same place beside the rig file on every host, and keep it secret:\n{path}")


@app.command()
def examples(name: Annotated[str | None, typer.Argument(help="The example to print.")] = None) -> None:
    """List the example rig, room and study files, or print one."""
    from rigrec.packaged import packaged

    paths = sorted((folder := packaged("configs")).rglob("*.toml"), key=lambda path: (len(path.parts), path))
    texts = {path.relative_to(folder).with_suffix("").as_posix(): path.read_text("utf-8") for path in paths}
    if name is None:
        print("\n".join(f"{key:21}{text.splitlines()[0].lstrip('# ')}" for key, text in texts.items()))
    elif name in texts:
        print(texts[name], end="")
    else:
        raise InputError(f"there is no example {name!r}. There are: {', '.join(texts)}.")


def _stanza(name: str, table: Mapping[str, Any]) -> str:
    return "".join([f"[devices.{name}]\n", *(f"{key} = {_toml(value)}\n" for key, value in table.items())])


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{json.dumps(key)} = {_toml(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, default=str, ensure_ascii=False)
