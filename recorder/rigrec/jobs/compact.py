"""Compresses the frames that a busy host stored raw.

Each file is rewritten under the session's lock, read back from the disk, and compared with the original before it
replaces that. A file with damage is left as it is, since rewriting would drop the damaged bytes.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

from rigrec.errors import DamageError, InputError, RefusedError
from rigrec.jobs.file_rewrite import Chunk, Message, StreamBatch, read_chunks, replace_file
from rigrec.model.batch import UNCOMPRESSED
from rigrec.reader.folder import Folder, TakeFile
from rigrec.reader.freed import moves
from rigrec.reader.session import Session
from rigrec.reader.summary import write_summary
from rigrec.reader.values import map_prefetched
from rigrec.reader.verify import is_whole
from rigrec.storage import layout
from rigrec.storage.chunks import Damage
from rigrec.storage.codecs import ImageEncoder, decode_image
from rigrec.storage.directory_lock import lock_directory

_BUSY_POLL_INTERVAL_S = 0.25


@dataclass
class CompactionResult:
    compacted_frames: int = 0
    compacted_files: int = 0
    saved_bytes: int = 0
    raw_frames: int = 0
    """Those that the files still hold afterwards."""
    problems: list[str] = field(default_factory=list)
    unchecked_hosts: list[str] = field(default_factory=list)
    """Hosts whose files are on another disk, or in an archive."""


class _TakeStartedError(Exception):
    pass


class Compaction:
    def __init__(
        self,
        session_directory: Path,
        host: str | None = None,
        *,
        is_busy: Callable[[], bool] = lambda: False,
        log: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`host` limits it to one host directory. While `is_busy` returns true, it waits and holds no lock."""
        self._session = Session(session_directory)
        if host is not None and host not in self._session.folder.hosts:
            raise InputError(f"the take has no host {host!r} here. It has: {', '.join(self._session.folder.hosts)}.")
        self._host = host
        self._hosts = [host] if host else self._session.folder.hosts
        self._is_busy = is_busy
        self._log = log
        self._next_poll_s = 0.0
        self._thread_state = threading.local()
        self._result = CompactionResult()

    def run(self) -> CompactionResult:
        self._refuse_while_recording()
        for file in self._session.folder.files:
            if file.host in self._hosts and file.raw_frame_count:
                self._compact_when_idle(file)
        with lock_directory(self._session.path):
            return self._finish()

    def _refuse_while_recording(self) -> None:
        def refuse() -> None:
            raise RefusedError("the take is still being recorded. Stop it first.")

        for host in self._hosts:
            # The lock shows a writer whose disk has stalled, and the state one on another machine.
            with lock_directory(self._session.path / host, on_contention=refuse):
                if host not in self._session.folder.closed_hosts and self._session.state == "recording":
                    refuse()

    def _compact_when_idle(self, file: TakeFile) -> None:
        while True:
            try:
                self._raise_if_busy()
                with lock_directory(self._session.path, lambda: self._log("waiting for another job on this take")):
                    self._compact_file(file)
                return
            except _TakeStartedError:
                self._log("waiting for the running take to end")
                while self._is_busy():
                    time.sleep(_BUSY_POLL_INTERVAL_S)
            except DamageError as error:
                self._result.problems.append(f"{file.name} was left as it is: {error}. Run `rigrec verify`")
                return
            except OSError as error:
                remedy = f"It needs write access and up to {file.size_bytes / 1e6:.0f} MB of free space"
                self._result.problems.append(f"{file.name} was left as it is: {error.strerror}. {remedy}")
                return

    def _compact_file(self, listed_file: TakeFile) -> None:
        if not listed_file.path.exists():  # freed or withdrawn since it was listed
            return
        file = listed_file.reload()
        if not (frame_count := file.raw_frame_count):
            return
        self._log(f"compacting {file.name} ({file.size_bytes / 1e6:.1f} MB)")
        chunks = map_prefetched(self._compress_chunk, self._read_intact_chunks(file))
        size_bytes = replace_file(self._session.folder, file, chunks, lambda path: self._validate_copy(file, path))
        self._result.compacted_frames += frame_count
        self._result.compacted_files += 1
        self._result.saved_bytes += file.size_bytes - size_bytes

    def _read_intact_chunks(self, file: TakeFile) -> Iterator[Chunk]:
        def reject(damage: Damage) -> None:
            if file.was_closed or file.contents.indexed or not damage.is_tail:
                raise DamageError(f"{damage.length} bytes from byte {damage.offset} are damaged")

        if file.was_closed and not file.contents.indexed:
            raise DamageError("its index is damaged or cut off")
        for chunk in read_chunks(file, reject):
            self._raise_if_busy()
            yield chunk

    def _compress_chunk(self, chunk: Chunk) -> Chunk:
        return replace(chunk, messages=[self._compress_message(message) for message in chunk.messages])

    def _compress_message(self, message: Message) -> Message:
        if not _is_raw_frame(message):
            return message
        assert isinstance(message, StreamBatch)
        info, batch = message
        encoders: dict[str, ImageEncoder] = vars(self._thread_state)  # an encoder serves one thread
        if info.json not in encoders:
            encoders[info.json] = ImageEncoder(info)
        codec, data = encoders[info.json].encode(decode_image(UNCOMPRESSED, bytes(batch.data or b""), info))
        return StreamBatch(info, batch._replace(codec=codec, data=data))

    def _validate_copy(self, original: TakeFile, copy_path: Path) -> None:
        copy = TakeFile.from_path(copy_path)
        pairs = zip_longest(_flatten(self._read_intact_chunks(original)), _flatten(read_chunks(copy)))
        if not all(map_prefetched(_is_same_content, pairs)) or (original.contents.indexed and not is_whole(copy)):
            raise DamageError("its compressed copy read back differently")

    def _raise_if_busy(self) -> None:
        if time.monotonic() >= self._next_poll_s:
            if self._is_busy():
                raise _TakeStartedError
            self._next_poll_s = time.monotonic() + _BUSY_POLL_INTERVAL_S

    def _finish(self) -> CompactionResult:
        """Count what is left from the files themselves."""
        result = self._result
        folder = Folder(self._session.path)
        for host in self._hosts:
            frame_count = sum(file.raw_frame_count for file in folder.files if file.host == host)
            result.raw_frames += frame_count
            for name in (layout.REWRITE_TEMP, layout.RAW_FRAMES_MARKER) if not frame_count else ():
                if (folder.path / host / name).exists():
                    (folder.path / host / name).unlink()
        if self._host is None:
            freed_hosts = [event["host"] for event in moves(self._session)]
            result.unchecked_hosts = sorted({*self._session.missing_hosts, *freed_hosts})
        if result.compacted_files:
            write_summary(Session(folder.path))
        return result


def _is_raw_frame(message: Message) -> bool:
    return isinstance(message, StreamBatch) and message.batch.codec == UNCOMPRESSED and message.batch.data is not None


def _flatten(chunks: Iterable[Chunk]) -> Iterator[Message]:
    return (message for chunk in chunks for message in chunk.messages)


def _is_same_content(pair: tuple[Message | None, Message | None]) -> bool:
    original, copy = pair
    if not (isinstance(original, StreamBatch) and isinstance(copy, StreamBatch) and _is_raw_frame(original)):
        return original == copy
    try:
        pixels = decode_image(copy.batch.codec, bytes(copy.batch.data or b""), copy.info)
    except RuntimeError, ValueError:  # how the decoders refuse
        return False
    is_same_array = (pixels.shape, pixels.dtype.name) == (original.info.shape, original.info.dtype)
    return is_same_array and original == (copy.info, copy.batch._replace(codec=UNCOMPRESSED, data=pixels.tobytes()))
