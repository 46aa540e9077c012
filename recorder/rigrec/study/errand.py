"""`python -m rigrec.study.errand DATA_DIR`: one task on one disk, with JSON in and out.

The daemon runs it as a process, where it cannot delay a stamp. With no daemon, the command line calls `run`.
"""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rigrec.errors import InputError, RigrecError
from rigrec.reader.folder import Folder
from rigrec.storage import layout
from rigrec.storage.directory_lock import lock_directory
from rigrec.study import progress
from rigrec.study.rights import markers, redaction, renaming, withdrawal
from rigrec.study.rights.outcome import Outcome

_ON_TAKE: dict[str, Callable[..., Outcome]] = {"redact": redaction.redact, "relabel": renaming.relabel}


def run(task: str, data_dir: Path, arguments: dict[str, Any], take: str | Path | None = None) -> dict[str, Any]:
    """`take` is a folder, or the id of a take to look for."""
    if task == "progress":
        return progress.on_disk(data_dir)
    if not data_dir.is_dir():
        return asdict(Outcome(not_found=f"{data_dir} is not a directory"))
    with lock_directory(data_dir):
        if task == "withdraw":
            return asdict(withdrawal.withdraw(data_dir, **arguments))
        if task == "resume":
            return asdict(_resume(data_dir))
        folder = take if isinstance(take, Path) else find_take(data_dir, str(take))
        if folder is None:
            return asdict(Outcome(not_found=f"the take is not in {data_dir}"))
        return asdict(_ON_TAKE[task](folder, **arguments))


def _resume(data_dir: Path) -> Outcome:
    for participant, marker in markers.withdrawals(data_dir).items():
        if not marker["done"]:
            withdrawal.withdraw(data_dir, participant, apply=True)
    for folder in markers.being_redacted(data_dir):
        redaction.finish(folder)
    return Outcome()


def find_take(data_dir: Path, take_id: str) -> Path | None:
    """By id, not by name, since a host that missed a relabelling has it under the old one."""
    for journal in data_dir.glob(f"sub-*/ses-*/*/{layout.JOURNAL}"):
        with journal.open("rb") as file:
            if json.dumps(take_id).encode() in file.readline():
                return journal.parent.parent
    for directory in data_dir.glob("sub-*/ses-*/"):  # a damaged journal's events are also in the signal files
        with suppress(InputError):
            if any(event["take"]["id"] == take_id for event in Folder(directory).of_kind("opened")):
                return directory
    return None


if __name__ == "__main__":
    os.nice(10)
    try:
        print(json.dumps(run(data_dir=Path(sys.argv[1]), **json.load(sys.stdin))))
    except (RigrecError, OSError) as error:
        sys.exit(str(error))
