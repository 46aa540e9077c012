"""Copies the host folders that lie here to an archive. A file gets its name there only once it has read back equal."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from rigrec.client import Client
from rigrec.errors import InputError, NoDaemonError, RefusedError, RigrecError
from rigrec.model.names import without_credentials
from rigrec.reader.calibration import RAW_FOLDER
from rigrec.reader.freed import absent_files, find_current_archives, moves
from rigrec.reader.location import locate
from rigrec.reader.session import Session
from rigrec.reader.summary import summary
from rigrec.reader.verify import is_whole
from rigrec.storage import layout
from rigrec.storage.directory_lock import lock_directory
from rigrec.storage.journal import append_edit, journal_line, read_journal
from rigrec.transport.runtime import running_daemons

_BLOCK_BYTES = 8 * 2**20
_LOOK_EVERY_S = 0.5
_DAMAGED = "{} is damaged, so it may not replace the archive's copy. Restore it from there."


@dataclass
class Sent:
    url: str
    hosts: list[str]
    sent_files: int = 0
    sent_bytes: int = 0
    already_there: int = 0
    freed_bytes: int = 0
    not_freed: list[str] = field(default_factory=list)
    """Why not."""


def is_any_take_running() -> bool:
    try:
        return any(Client(runtime).command("is_recording") for runtime in running_daemons())
    except NoDaemonError:
        return True  # too busy to answer, or just ending: look again


def checked_url(url: str) -> str:
    """The same place from any working directory."""
    if url.lower().startswith("memory:"):
        raise InputError(f"{url} would be gone when this command ends. Give a folder or a server.")
    if re.match(r"\w{2,}://", url):
        return url
    if re.match(r"[^/]*:", url):  # as scp writes it, which would make a folder of that name here
        raise InputError(f"{url!r} is no URL. Write sftp://HOST/PATH, or ./{url} for a folder of that name.")
    return str(Path(url).absolute())


def _event_ids(journal: Path) -> set[str]:
    return {event["id"] for event in read_journal(journal)[0]}


class Archiver:
    def __init__(
        self,
        folder: Path,
        url: str,
        *,
        is_busy: Callable[[], bool] = is_any_take_running,
        say: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._session, self._is_busy, self._say = Session(folder), is_busy, say
        self._there = locate(url) / f"sub-{self._session.participant}" / f"ses-{self._session.session}"
        self._url = without_credentials(f"{url.rstrip('/')}/{self._there.parent.name}/{self._there.name}")
        self._looked_s = 0.0
        if isinstance(self._there, Path):
            self._url = str(self._there.absolute())

    def send(self, *, free: bool = False, without_refill: bool = False) -> Sent:
        with lock_directory(self._session.path, lambda: self._say("waiting for another job on this take")):
            self._session = Session(self._session.path)
            return self._send_all(free, without_refill)

    def sees(self, host: str) -> bool:
        """Whether another host's part arrived here. A folder's path can mean another disk there."""
        return (self._there / host / layout.JOURNAL).exists()

    def _send_all(self, free: bool, without_refill: bool) -> Sent:
        session = self._session
        if session.state == "recording":
            raise RefusedError("the take is still being recorded. Stop it first.")
        if isinstance(self._there, Path) and self._there.resolve().is_relative_to(session.path.resolve()):
            raise RefusedError("the archive is the take's own folder. Give another place.")
        result = Sent(self._url, session.folder.hosts)
        try:
            self._refuse_another_take()
            self._refuse_without_freed_files()
            proven = list(self._files())
            for path in proven:
                self._send(path, self._there / path.relative_to(session.path).as_posix(), result)
            self._send_edits(result)
            self._remove_erased_side_files()
        except RigrecError:
            raise
        except Exception as error:  # each file system has exceptions of its own
            cause = f"cannot archive to {self._url}: {type(error).__name__}: {error}"
            raise RigrecError(f"{without_credentials(cause)}. Nothing was deleted; run it again to resume.") from None
        for host in result.hosts:
            if not any((e["host"], e["url"]) == (host, self._url) for e in find_current_archives(session)):
                append_edit(session.path, "archived", host=host, url=self._url)
        if free:
            self._free(proven, result, without_refill)
        return result

    def _files(self) -> Iterator[Path]:
        """Journals first, so that even a partial copy says which take it is."""
        session, folder = self._session, self._session.path
        for host in session.folder.hosts:
            paths = sorted((folder / host).rglob("*"), key=lambda path: (path.name != layout.JOURNAL, path))
            yield from (path for path in paths if path.is_file() and "/." not in path.relative_to(folder).as_posix())
        if not moves(session) and not session.missing_hosts and (folder / layout.SUMMARY).exists():
            yield folder / layout.SUMMARY

    def _send_edits(self, result: Sent) -> None:
        """As one list, for a take that was restored from an archive has several."""
        session = self._session
        lists = sorted(session.path.glob(layout.EDITS.replace(".", "*.")))
        ids = {event_id for path in lists for event_id in _event_ids(path)}
        copy = self._there / layout.EDITS.replace(".", f"-{session.folder.hosts[0]}.")
        for path in lists:
            if path.name in session.folder.damaged_journals and copy.exists() and _event_ids(copy) - ids:
                raise RefusedError(_DAMAGED.format(path))
        # The archive's copy is not freed.
        if edits := [event for event in session.folder.events if event["id"] in ids and event["kind"] != "freed"]:
            with tempfile.TemporaryDirectory() as scratch:
                (path := Path(scratch, copy.name)).write_bytes(b"".join(map(journal_line, edits)))
                self._send(path, copy, result)

    def _refuse_without_freed_files(self) -> None:
        for move in moves(self._session):
            gone = (name for name in absent_files(self._session) if name.startswith(f"{move['host']}/"))
            if not all((self._there / name).exists() for name in gone):
                raise RefusedError(
                    f"the take's files were moved to {move['url']}, and {self._url} lacks them. "
                    "Give the archive that has them, or first copy that folder to this place."
                )

    def _is_the_original(self) -> bool:
        """A mount, a link or a server on this machine can lead back to the take itself."""
        for host in self._session.folder.hosts:
            with tempfile.NamedTemporaryFile(dir=self._session.path / host, prefix=".probe-") as probe:
                if (self._there / host / Path(probe.name).name).exists():
                    return True
        return False

    def _refuse_another_take(self) -> None:
        for path in self._there.glob(f"*/{layout.JOURNAL}") if self._there.exists() else ():
            ids = {event["take"]["id"] for event in read_journal(path)[0] if event["kind"] == "opened"}
            if ids - {self._session.take_id}:
                raise RefusedError(f"{self._url} holds another take, which is never overwritten. Relabel this one.")

    def _send(self, path: Path, copy: Path, result: Sent) -> None:
        if copy.exists():
            if copy.stat().st_size == path.stat().st_size and self._digest(copy) == self._digest(path):
                result.already_there += 1
                return
            file = next((file for file in self._session.folder.files if file.path == path), None)
            closed = {f"{event['host']}/{event['file']}" for event in self._session.events("file_closed")}
            # A line that a crash tore was never in the copy either.
            has_lost = f"{path.parent.name}/{path.name}" in self._session.folder.damaged_journals and (
                _event_ids(copy) - _event_ids(path)
            )
            if has_lost or (file and file.name in closed and not is_whole(file)):
                raise RefusedError(_DAMAGED.format(path))
        self._say(f"sending {path.name} ({path.stat().st_size / 1e6:.1f} MB)")
        draft, digest = copy.with_name(f".{copy.name}.part"), hashlib.sha256()
        copy.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as out:
            if isinstance(draft, Path):
                draft.chmod(layout.FILE_MODE)
            elif hasattr(out, "set_pipelined"):  # SFTP
                out.set_pipelined(True)
                out.chmod(layout.FILE_MODE)
            for block in self._blocks(path):
                digest.update(block)
                out.write(block)
            if isinstance(draft, Path):  # so that it is read back from the disk, not from memory
                out.flush()
                os.fsync(out.fileno())
                os.posix_fadvise(out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if self._digest(draft) != digest.digest():
            draft.unlink()
            raise RigrecError(
                f"{path.name} read back differently from {self._url}. Check that storage, and run this again."
            )
        draft.rename(copy)
        if isinstance(copy, Path):
            layout.sync_folder(copy.parent)
        result.sent_files, result.sent_bytes = result.sent_files + 1, result.sent_bytes + path.stat().st_size

    def _remove_erased_side_files(self) -> None:
        """Redaction removes downloads and raw calibration samples as whole files."""
        session = self._session
        if not session.events("redacted") or moves(session):
            return
        for host, name in product(session.folder.hosts, (layout.REFILL, RAW_FOLDER)):
            store = self._there / host / name
            for copy in [path for path in store.rglob("*") if path.is_file()] if store.exists() else ():
                if not (session.path / host / name / str(copy.relative_to(store))).exists():
                    copy.unlink()

    def _free(self, proven: list[Path], result: Sent, without_refill: bool) -> None:
        session = Session(self._session.path)
        states = (json.loads(path.read_text()) for path in session.path.parent.parent.glob(f".{session.rig}.*.json"))
        if session.state != "closed" and any((state["open"] or {}).get("id") == session.take_id for state in states):
            result.not_freed.append("the daemon will resume this take. Start it, and run `rigrec stop`")
        if self._is_the_original():
            result.not_freed.append("the archive is this very folder, by another way. Give another place")
        if not moves(session) and not without_refill:
            pending = [entry["device"] for entry in summary(session)["to_refill"]]
            result.not_freed += [
                f"{name} is still to be refilled. Run `rigrec recover`, or add --without-refill" for name in pending
            ]
        if session.folder.key() != self._session.folder.key():
            result.not_freed.append("the take changed meanwhile. Run this again")
        if result.not_freed:
            return
        for host in result.hosts:
            if not any((e["host"], e["url"]) == (host, self._url) for e in session.events("freed")):
                append_edit(session.path, "freed", host=host, url=self._url)
        # The journals stay, as the record of what there was and where it went.
        for path in (path for path in proven if path.suffix != ".jsonl" and path.name != layout.SUMMARY):
            result.freed_bytes += path.stat().st_size
            path.unlink()
        for path in session.path.glob(f"*/{layout.REWRITE_TEMP}"):
            path.unlink()
        shutil.rmtree(session.path / layout.CACHE, ignore_errors=True)

    def _digest(self, path: Path) -> bytes:
        digest = hashlib.sha256()
        for block in self._blocks(path):
            digest.update(block)
        return digest.digest()

    def _blocks(self, path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            if hasattr(file, "prefetch"):  # SFTP otherwise waits for every 32 kB
                file.prefetch(max_concurrent_requests=64)
            while block := file.read(_BLOCK_BYTES):
                self._give_way()
                yield block

    def _give_way(self) -> None:
        if time.monotonic() < self._looked_s + _LOOK_EVERY_S:
            return
        if self._is_busy():
            self._say("waiting for the running take to end")
            while self._is_busy():
                time.sleep(_LOOK_EVERY_S)
        self._looked_s = time.monotonic()
