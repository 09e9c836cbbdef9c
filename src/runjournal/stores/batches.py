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
    facts = {
        "end_seq": batch.end,
        "count": batch.count,
        "by_host": int(batch.by_host),
        "size": len(batch.data),
    }
    return facts | {"crc": _checksum(*facts.values(), data=data), "data": data}


def batch_of(end: int, count: int, by_host: int, crc: int, size: int, data: object) -> Batch | None:
    """None if it is damaged. A database checks its own structure, but not the bytes inside a value."""
    if not isinstance(data, bytes) or _checksum(end, count, by_host, size, data=data) != crc:
        return None
    if len(data) != size:
        import zstandard

        data = zstandard.decompress(data)
    return Batch(end - count, count, data, bool(by_host))


def _checksum(*facts: int, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(" ".join(map(str, facts)).encode()))
