"""The bytes of the MCAP records on the hot path, which the `mcap` library would copy several times."""

import struct

import imagecodecs
import msgpack

from rigrec.model.batch import Batch

Bytes = bytes | bytearray | memoryview

MAGIC = b"\x89MCAP0\r\n"
CHANNEL, MESSAGE, CHUNK, MESSAGE_INDEX, ATTACHMENT, DATA_END = 0x04, 0x05, 0x06, 0x07, 0x09, 0x0F

RECORD = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEAD = struct.Struct("<BQHIQQ")  # …, channel, sequence, log time (UTC), publish time (host clock)
CHUNK_HEAD = struct.Struct("<BQQQQII")  # …, start, end, uncompressed size, CRC, length of the codec's name
FOOTER = struct.Struct("<BQQQI")  # …, summary start, summary offset start, CRC

RECORDS_TOPIC = "rigrec:records"
MAX_CHUNK_BYTES = 2**30


def crc32(data: Bytes, value: int = 0) -> int:
    """libdeflate's, which is ten times as fast as zlib's."""
    return int(imagecodecs.deflate_crc32(data, value)) if len(data) else value


def batch_parts(batch: Batch) -> list[Bytes]:
    """A msgpack map in pieces, so that a frame is written from where it lies."""
    fields = {key: value for key, value in zip(Batch._fields, batch, strict=True) if value is not None}
    if batch.data is None:
        return [msgpack.packb(fields)]
    fields["data"] = b""  # last in the map, where it packs to two bytes
    return [msgpack.packb(fields)[:-2] + struct.pack(">BI", 0xC6, len(batch.data)), batch.data]


def unpack_batch(message: Bytes) -> Batch:
    return Batch(**msgpack.unpackb(message))
