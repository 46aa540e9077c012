"""All the takes under one folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigrec.errors import InputError
from rigrec.reader.freed import with_its_files
from rigrec.reader.location import locate
from rigrec.reader.session import Session
from rigrec.reader.summary import is_aborted
from rigrec.storage import layout

if TYPE_CHECKING:
    from rigrec.dataset.windows import Windows


class Study:
    """A folder that holds sub-*/ses-*, or one participant's folder, here or at an archive's URL."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = locate(path)
        self.folders = take_folders(self.path)
        if not self.folders:
            raise InputError(f"{self.path} holds no takes. Give the folder that holds sub-01, sub-02 and so on.")

    def __repr__(self) -> str:
        return f"<Study {self.path}: {len(self.folders)} takes>"

    def __iter__(self) -> Iterator[Session]:
        """The takes that are over and were not aborted. One that was freed is read in its archive."""
        return (with_its_files(session) for session in map(Session, self.folders) if not reason_to_skip(session))

    @property
    def participants(self) -> list[str]:
        return sorted({session.participant for session in map(Session, self.folders) if not reason_to_skip(session)})

    def windows(self, streams: Iterable[str] | str, length_s: float, **options: Any) -> Windows:
        """Labelled windows of these streams. `Windows.of` lists the options."""
        from rigrec.dataset.windows import Windows

        return Windows.of(self, [streams] if isinstance(streams, str) else list(streams), length_s, **options)


def take_folders(path: Path) -> Sequence[Path]:
    found = (folder for pattern in ("sub-*/ses-*", "ses-*") for folder in path.glob(pattern))
    return sorted(folder for folder in found if any(folder.glob(f"*/{layout.JOURNAL}")) or any(folder.glob("*/*.mcap")))


def reason_to_skip(session: Session) -> str | None:
    if session.state == "recording":
        return "it is still being recorded"
    if is_aborted(session):
        return "it was aborted"
    return None
