"""References that stand in for secrets, and for long texts, in what is stored on its way to an agent.

Masking would do for the store, but the agent must get the text as it was written.
"""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct

from runjournal.formats.masking import MASK, Masker
from runjournal.limits import JSON_DEPTH

# A noncharacter. Where a text has one of its own, that becomes the empty reference, so none can be forged.
_MARK = "\ufdd0"
_SECRET = re.compile(_MARK + r"(?:s(\d{1,9}),(\d{1,9}))?;")
_TEXT = re.compile(_MARK + r"t(\d{1,9});")
_TRACED_BYTES = 20

T = TypeVar("T")


def seal(value: T, secrets: Sequence[str]) -> T:
    """A copy of JSON data or a struct, with a reference in place of all that would be masked."""
    masker = Masker(secrets)

    def text(given: str) -> str:
        parts = (
            masker.replace(part, lambda held: f"{_MARK}s{held[0]},{held[1]};") for part in given.split(_MARK)
        )
        return f"{_MARK};".join(parts)

    return cast(T, _map(value, text, 0))


def unseal(value: T, secrets: Sequence[str] = ()) -> T:
    """With no secrets, each shows as the mask."""
    masker = Masker(secrets)
    return cast(T, _map(value, lambda text: _SECRET.sub(lambda found: _secret(found, masker), text), 0))


def trace(secret: str, salt: str) -> int | None:
    """A few bits by which a host that lacks a secret can tell that a text does not hold it.

    None for a short secret, which they would help to guess.
    """
    data = secret.strip().encode()
    return _bits(data[-_TRACED_BYTES:], zlib.crc32(salt.encode())) if len(data) >= _TRACED_BYTES else None


def may_hold(text: str, traces: Collection[int | None], salt: str) -> bool:
    data, start = text.encode(), zlib.crc32(salt.encode())
    windows = (data[at : at + _TRACED_BYTES] for at in range(len(data) - _TRACED_BYTES + 1))
    return bool(text and traces) and (None in traces or any(_bits(each, start) in traces for each in windows))


def _bits(data: bytes, start: int) -> int:
    return zlib.crc32(data, start) >> 8


def quote(entry: int) -> str:
    """Stands for the text of an inbox entry, inside a JSON string."""
    return f"{_MARK}t{entry};"


def quoted(line: str) -> list[int]:
    return [int(entry) for entry in _TEXT.findall(line)]


def expand(line: str, texts: Mapping[int, str], secrets: Sequence[str]) -> str:
    """A line of JSON as the agent gets it."""
    line = _TEXT.sub(lambda found: _escaped(texts.get(int(found[1]), "")), line)
    masker = Masker(secrets)
    line = _SECRET.sub(lambda found: _escaped(_secret(found, masker)), line)
    # Some agents split their input at these too.
    return line.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029").replace("\x85", r"\u0085")


def _secret(found: re.Match[str], masker: Masker) -> str:
    return _MARK if found[1] is None else masker.recall((int(found[1]), int(found[2]))) or MASK


def _escaped(text: str) -> str:
    return msgspec.json.encode(text)[1:-1].decode()


def _map(value: Any, change: Any, depth: int) -> Any:
    if depth > JSON_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): _map(item, change, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_map(item, change, depth + 1) for item in value]
    if isinstance(value, Struct):
        fields = {name: getattr(value, name) for name in value.__struct_fields__ if name not in _PLAIN}
        return msgspec.structs.replace(value, **{n: _map(f, change, depth + 1) for n, f in fields.items()})
    return value


# Our own words and ids, which a short secret could otherwise spoil.
_PLAIN = frozenset({"type", "permissions", "label", "seed", "approval_id", "call_id"})
