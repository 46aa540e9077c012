"""Where things lie in a session's folder."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from rigrec.model.names import checked_name

FORMAT_VERSION = 2
JOURNAL = "journal.jsonl"
EDITS = "edits.jsonl"
SUMMARY = "session.json"
CACHE = ".cache"
SIGNALS = "signals"
REFILL = "refill"
RAW_FRAMES_MARKER = ".raw-frames"
"""In a host directory, from its first uncompressed frame until compaction has finished."""
REWRITE_TEMP = ".redacting.part"
"""In a host directory: the replacement of an MCAP file, while redaction or compaction writes it."""

# Recordings are for their owner and group only.
FOLDER_MODE = 0o770
FILE_MODE = 0o660


def session_folder(data_dir: Path, participant: str, session: str) -> Path:
    participant, session = checked_name("participant id", participant), checked_name("session id", session)
    return data_dir / f"sub-{participant}" / f"ses-{session}"


def media_series(device: str) -> str:
    return f"media-{device}"


def next_part(folder: Path, series: str) -> Path:
    """The series' next unused file."""
    named = (path.stem.rpartition("-") for path in folder.glob("*.mcap"))
    used = [int(number) for name, _, number in named if name == series and number.isdigit()]
    return folder / f"{series}-{max(used, default=0) + 1:04}.mcap"


def series_of(path: Path) -> str:
    return path.stem.rpartition("-")[0]


def private_opener(path: str, flags: int) -> int:
    descriptor = os.open(path, flags, FILE_MODE)
    _inherit_group_access(Path(path), FILE_MODE)
    return descriptor


def make_directory(path: Path) -> None:
    path.mkdir(FOLDER_MODE, exist_ok=True)
    _inherit_group_access(path, FOLDER_MODE)


def _inherit_group_access(path: Path, mode: int) -> None:
    """Give the group the access that it has to the parent, whatever the umask.

    The service and its operators are different users of one group, and each must be able to change the other's files.
    """
    with suppress(OSError):  # another user's file
        group_bits = path.parent.stat().st_mode & mode & stat.S_IRWXG
        current_mode = stat.S_IMODE(path.stat().st_mode)
        if group_bits & ~current_mode:
            path.chmod(current_mode | group_bits)


def replace_file(path: Path, *parts: bytes | memoryview, durable: bool = False) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=private_opener) as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """A new file survives a power cut only once its folder is synced."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def refill_series(device: str, *, is_media: bool = False) -> str:
    """Refilled pictures and sound are named so that they are withheld with the live ones."""
    return f"{media_series(device)}+{REFILL}" if is_media else f"{REFILL}-{device}"


def is_refill(series: str) -> bool:
    return series.startswith(f"{REFILL}-") or series.endswith(f"+{REFILL}")
