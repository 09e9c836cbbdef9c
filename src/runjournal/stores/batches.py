"""A batch as it lies in a row: with a checksum, and compressed where that is quicker than to write it."""

import zlib
from typing import Any

from runjournal.limits import KIB
from runjournal.records import Batch

_COMPRESS_BYTES = 4 * KIB


def columns_of(batch: Batch) -> dict[str, Any]:
    data = batch.data
    if len(data) >= _COMPRESS_BYTES:
        import zstandard

        data = min(data, zstandard.compress(data, 1), key=len)
    return {
        "end_seq": batch.end,
        "count": batch.count,
        "by_host": int(batch.by_host),
        "crc": zlib.crc32(data, len(batch.data)),
        "size": len(batch.data),
        "data": data,
    }


def unpack(crc: int, size: object, data: object) -> bytes | None:
    """None if it is damaged. A database checks its own structure, but not the bytes inside a value."""
    if not isinstance(data, bytes) or not isinstance(size, int) or zlib.crc32(data, size) != crc:
        return None
    if len(data) == size:
        return data
    import zstandard

    return zstandard.decompress(data)
