"""Two checksums cover a closed MCAP file from end to end, so a sound one needs no parsing or decompressing."""

import struct
from pathlib import Path
from typing import BinaryIO

from rigrec.errors import DamageError
from rigrec.storage import records as raw
from rigrec.storage.chunks import read_at
from rigrec.storage.contents import summary_start

_DATA_END = struct.Struct("<BQI")
_BLOCK_BYTES = 2**20


def verify_file_checksums(path: Path, size_bytes: int) -> bool:
    """False for a file that is damaged, or that was never closed."""
    with path.open("rb") as file:
        try:
            summary_offset = summary_start(file, size_bytes)
        except DamageError:
            return False
        data_end_offset = max(0, summary_offset - _DATA_END.size)
        footer_crc_offset = size_bytes - len(raw.MAGIC) - 4
        expected = _DATA_END.pack(raw.DATA_END, 4, _compute_crc(file, 0, data_end_offset))
        expected += struct.pack("<I", _compute_crc(file, summary_offset, footer_crc_offset))
        return read_at(file, data_end_offset, _DATA_END.size) + read_at(file, footer_crc_offset, 4) == expected


def _compute_crc(file: BinaryIO, start_offset: int, stop_offset: int) -> int:
    crc = 0
    for offset in range(start_offset, stop_offset, _BLOCK_BYTES):
        crc = raw.crc32(read_at(file, offset, min(_BLOCK_BYTES, stop_offset - offset)), crc)
    return crc
