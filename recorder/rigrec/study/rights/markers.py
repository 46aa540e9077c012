"""The files that say an erasure is under way. The daemon reads them, so this imports nothing heavy."""

import json
from pathlib import Path
from typing import Any

from rigrec.errors import InputError
from rigrec.storage import layout

REDACTING, _WITHDRAWN = ".redacting", ".withdrawn"


def being_redacted(data_dir: Path) -> list[Path]:
    return [path.parent for path in data_dir.glob(f"sub-*/ses-*/{REDACTING}")]


def has_withdrawn(data_dir: Path, participant: str) -> bool:
    return (data_dir / _WITHDRAWN / f"{participant}.json").exists()


def withdrawals(data_dir: Path) -> dict[str, dict[str, Any]]:
    return {path.stem: _read_withdrawal(path) for path in sorted((data_dir / _WITHDRAWN).glob("*.json"))}


def _read_withdrawal(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except ValueError:
        raise InputError(
            f"{path} is damaged. Remove it, and run `rigrec withdraw {path.stem}` again if that id has withdrawn."
        ) from None


def note_withdrawal(data_dir: Path, participant: str, copies: list[str], hosts: list[str], *, done: bool) -> None:
    layout.make_directory(data_dir / _WITHDRAWN)
    content = json.dumps({"copies": copies, "hosts": hosts, "done": done}).encode()
    layout.replace_file(data_dir / _WITHDRAWN / f"{participant}.json", content, durable=True)
