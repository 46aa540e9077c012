"""A new file that only grows, optionally written with direct I/O.

Frames written through the page cache cost several times the CPU of a direct write, and evict everything else. A direct
write needs an aligned address, offset and length. The data is therefore copied into a reused aligned buffer, and the
last block is padded with zeros and rewritten by the next append. A reader takes that padding for a write in progress.
"""

import errno
import fcntl
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rigrec.storage.layout import private_opener
from rigrec.storage.records import Bytes

_BLOCK_BYTES = 4096
# After each write the thread must wait for a CPU again, which on a saturated host takes as long as writing 2 MB.
_STAGING_BYTES = 16 * 2**20
_IOV_MAX = 1024


def create_staging_buffer() -> memoryview:
    """One buffer serves all files of one thread."""
    memory = mmap.mmap(-1, _STAGING_BYTES, mmap.MAP_PRIVATE)
    with suppress(OSError):  # huge pages are cheaper to pin, but optional in the kernel
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class AppendFile:
    def __init__(self, path: Path, staging_buffer: memoryview | None = None) -> None:
        """With `staging_buffer`, it uses direct I/O if the file system supports that."""
        self.file = open(path, "xb", buffering=0, opener=private_opener)  # noqa: SIM115
        self.size_bytes = 0
        self._staging_buffer: memoryview | None = None
        self._partial_block = b""
        if staging_buffer is not None:
            with suppress(OSError):
                fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_DIRECT)
                self._staging_buffer = staging_buffer

    @property
    def is_direct(self) -> bool:
        return self._staging_buffer is not None

    def append(self, parts: Sequence[Bytes]) -> None:
        """If it raises OSError, the file ends where it did before."""
        try:
            if self._staging_buffer is None:
                self._write_at(self.size_bytes, parts)
            else:
                self._append_direct(parts, self._staging_buffer)
        except OSError as error:
            self.file.truncate(self.size_bytes)
            if not (self.is_direct and error.errno == errno.EINVAL):
                raise
            # The file system accepted O_DIRECT, but not this write, for example because its blocks are larger.
            self.end_direct_io()
            self.append(parts)
        else:
            self.size_bytes += sum(map(len, parts))

    def end_direct_io(self) -> None:
        """Remove the padding. Later appends go through the page cache."""
        if self.is_direct:
            fcntl.fcntl(self.file, fcntl.F_SETFL, 0)
            self._staging_buffer = None
            self.file.truncate(self.size_bytes)

    def _append_direct(self, parts: Sequence[Bytes], buffer: memoryview) -> None:
        offset = self.size_bytes - len(self._partial_block)
        used_bytes = 0
        for part in (self._partial_block, *parts):
            remaining = memoryview(part)
            while used_bytes + len(remaining) > len(buffer):
                free_bytes = len(buffer) - used_bytes
                buffer[used_bytes:] = remaining[:free_bytes]
                self._write_at(offset, [buffer])
                remaining = remaining[free_bytes:]
                offset += len(buffer)
                used_bytes = 0
            buffer[used_bytes : used_bytes + len(remaining)] = remaining
            used_bytes += len(remaining)
        padding_bytes = -used_bytes % _BLOCK_BYTES
        buffer[used_bytes : used_bytes + padding_bytes] = bytes(padding_bytes)
        self._write_at(offset, [buffer[: used_bytes + padding_bytes]])
        self._partial_block = bytes(buffer[used_bytes - used_bytes % _BLOCK_BYTES : used_bytes])

    def _write_at(self, offset: int, parts: Sequence[Bytes]) -> None:
        for start in range(0, len(parts), _IOV_MAX):
            group = parts[start : start + _IOV_MAX]
            written_bytes = os.pwritev(self.file.fileno(), group, offset)
            for part in group:
                while written_bytes < len(part):  # after a short write, the next call raises its cause
                    remaining = memoryview(part)[written_bytes:]
                    written_bytes += os.pwritev(self.file.fileno(), [remaining], offset + written_bytes)
                written_bytes -= len(part)
                offset += len(part)
