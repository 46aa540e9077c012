"""Derived tables kept in a session's folder. Any of them may be deleted, and a doubtful one is ignored."""

import hashlib
import shutil
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from rigrec.storage import layout
from rigrec.storage.records import crc32

_HEAD = struct.Struct("<IQ")  # CRC of the rest, length of the msgpack part

Arrays = dict[str, NDArray[Any]]


@cache
def _code_digest() -> str:
    """Any change to the reader or the aligner makes old entries stale, with no version to remember to raise."""
    package = Path(__file__).parent.parent
    sources = sorted([*package.glob("reader/*.py"), *package.glob("clock/aligner/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


class Cache:
    def __init__(self, session_folder: Path, key: str, *, writable: bool) -> None:
        """`key` changes with anything that the entries derive from."""
        self._folder = session_folder / layout.CACHE / f"{key}-{_code_digest()}"
        self._writable = writable

    def load(self, name: str) -> tuple[Any, Arrays] | None:
        try:
            content = np.memmap(self._path(name), np.uint8, "r").view(np.ndarray)
            crc, length = _HEAD.unpack_from(content.data)
        except OSError, ValueError, TypeError, struct.error:
            return None
        if crc32(content.data[4:]) != crc:
            return None
        at = _HEAD.size + length
        value, columns = msgpack.unpackb(content.data[_HEAD.size : at])
        arrays = {}
        for key, dtype, count in columns:
            at += -at % 8
            arrays[key] = np.frombuffer(content, dtype, count, at)
            at += arrays[key].nbytes
        return value, arrays

    def store(self, name: str, value: Any, arrays: Arrays) -> None:
        """Flat arrays only. A folder that cannot be written is simply slower to open."""
        if not self._writable:
            return
        packed = msgpack.packb([value, [(key, array.dtype.str, len(array)) for key, array in arrays.items()]])
        parts: list[bytes | memoryview] = [_HEAD.pack(0, len(packed))[4:], packed]
        at, crc = _HEAD.size + len(packed), 0
        for array in arrays.values():
            parts += [bytes(-at % 8), np.ascontiguousarray(array).view(np.uint8).data]
            at += -at % 8 + array.nbytes
        for part in parts:
            crc = crc32(part, crc)
        with suppress(OSError):
            if not self._folder.exists():
                layout.make_directory(self._folder.parent)
                for stale in self._folder.parent.glob("*/"):
                    if stale != self._folder:  # another thread may have just created it
                        shutil.rmtree(stale, ignore_errors=True)
                layout.make_directory(self._folder)
            layout.replace_file(self._path(name), struct.pack("<I", crc), *parts)

    def _path(self, name: str) -> Path:
        return self._folder / hashlib.sha256(name.encode()).hexdigest()[:16]
