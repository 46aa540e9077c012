"""Reads the files that a take in progress has already closed, so that less is left to do when it stops.

It only reads ahead: checksums, indexes and timestamps. A clock fit spans the whole take, so it cannot begin before the
stop and still equal what `info` computes. A session ignores a preloaded file that has since changed or been removed.
"""

from contextlib import suppress
from pathlib import Path

from rigrec.errors import RigrecError
from rigrec.reader.folder import TakeFile
from rigrec.storage import layout
from rigrec.storage.journal import read_journal

# Most of an hour of the whole DARai rig on one host. Later files are read when the take stops.
_BUDGET_BYTES = 256 * 2**20


class Preloader:
    def __init__(self, host_directory: Path, budget_bytes: int = _BUDGET_BYTES) -> None:
        self.files: dict[Path, TakeFile] = {}
        """A file is added only once it is fully loaded, so another thread may copy this at any time."""
        self._host_directory = host_directory
        self._remaining_bytes = budget_bytes
        self._journal_size_bytes = 0

    def find_closed_files(self) -> list[Path]:
        """Those that are not yet loaded. Empty if the journal has not grown since the last call."""
        journal_path = self._host_directory / layout.JOURNAL
        try:
            size_bytes = journal_path.stat().st_size
            if size_bytes == self._journal_size_bytes or self._remaining_bytes <= 0:
                return []
            events, _ = read_journal(journal_path)
        except OSError:
            return []
        self._journal_size_bytes = size_bytes
        paths = [self._host_directory / event["file"] for event in events if event["kind"] == "file_closed"]
        return [path for path in paths if path not in self.files]

    def load_file(self, path: Path) -> None:
        """The budget is exceeded by at most one file's index."""
        if self._remaining_bytes <= 0:
            return
        with suppress(OSError, RigrecError):  # the check meets the same error later, and reports it
            file = TakeFile.from_path(path)
            self._remaining_bytes -= file.preload_stamps()
            self.files[path] = file
