"""References that stand in for secrets, and for long texts, in what is stored on its way to an agent.

Masking would do for the store, but the agent must get the text as it was written.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct

from runjournal.formats.masking import MASK, Masker
from runjournal.limits import JSON_DEPTH

# A noncharacter. Where a text has one of its own, that becomes the empty reference, so none can be forged.
_MARK = "\ufdd0"
_SECRET = re.compile(_MARK + r"(?:s(\d{1,9}))?;")
_TEXT = re.compile(_MARK + r"t(\d{1,9});")

T = TypeVar("T")


def seal(value: T, secrets: Sequence[str]) -> T:
    """A copy of JSON data or a struct in which each secret is its number. Pieces of one are masked."""
    names = {secret: f"{_MARK}s{number};" for number, secret in enumerate(secrets) if secret}
    names[_MARK] = f"{_MARK};"
    whole = re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})")
    masker = Masker(secrets)

    def text(given: str) -> str:
        return "".join(names[p] if i % 2 else masker.text(p) for i, p in enumerate(whole.split(given)))

    return cast(T, _map(value, text, 0))


def unseal(value: T, secrets: Sequence[str] = ()) -> T:
    """A secret that is not given shows as the mask."""
    return cast(T, _map(value, lambda text: _SECRET.sub(lambda found: _secret(found, secrets), text), 0))


def quote(entry: int) -> str:
    """Stands for the text of an inbox entry, inside a JSON string."""
    return f"{_MARK}t{entry};"


def quoted(line: str) -> list[int]:
    return [int(entry) for entry in _TEXT.findall(line)]


def expand(line: str, texts: Mapping[int, str], secrets: Sequence[str]) -> str:
    """A line of JSON as the agent gets it."""
    line = _TEXT.sub(lambda found: _escaped(texts.get(int(found[1]), "")), line)
    line = _SECRET.sub(lambda found: _escaped(_secret(found, secrets)), line)
    # Some agents split their input at these too.
    return line.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029").replace("\x85", r"\u0085")


def _secret(found: re.Match[str], secrets: Sequence[str]) -> str:
    if found[1] is None:
        return _MARK
    return secrets[int(found[1])] if int(found[1]) < len(secrets) else MASK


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
