"""Keeps secrets out of events, also where one is spread over several deltas."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from msgspec import Struct

from runjournal.limits import JSON_DEPTH

MASK = "***"
# What a terminal obeys and does not show.
ESCAPE_SEQUENCE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\x1b[ -/]+[0-~]"
)

# A piece of a secret this long is masked alone: one line of a key file, or the opening of a token.
_TELLING_CHARS = 16
_FIXED_FIELDS = frozenset({"type", "role", "op", "subtype"})

# Text held back because it may begin a secret: which form, and how many characters of it.
# It goes into the checkpoint, so it is a reference and never the text.
Held = tuple[int, int]

T = TypeVar("T")


def _forms(secret: str) -> set[str]:
    """The ways in which a secret shows: as it is, a line at a time, and inside JSON text."""
    lines = {line.strip() for line in secret.split("\n")}
    forms = {secret, secret.strip(), *(line for line in lines if len(line) >= _TELLING_CHARS)}
    quoted = {
        json.dumps(form, ensure_ascii=ascii_only)[1:-1] for form in forms for ascii_only in (True, False)
    }
    return (forms | quoted) - {""}


def _opening(form: str) -> str:
    """A pattern for the first characters of `form`, or as many of them as the text has left."""
    return re.escape(form[0]) + "".join(rf"(?:{re.escape(char)}|\Z)" for char in form[1:8])


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = list(secrets)
        forms = {form for secret in self.secrets for form in _forms(secret)}
        self._forms = sorted(forms, key=lambda form: (-len(form), form))
        self._suspect = re.compile("|".join(sorted(set(map(_opening, forms)))) or "(?!)")
        self.active = bool(forms)

    def feed(self, held: Held | None, text: str) -> tuple[str, Held | None]:
        """Mask the next delta. Returns what is safe to show, and what to pass in with the next."""
        if held is None and "\x1b" not in text and not self._suspect.search(text):
            return text, None
        return self._mask(self.recall(held) + text, more=True)

    def flush(self, held: Held | None) -> str:
        return self.text(self.recall(held))

    def text(self, text: str) -> str:
        return self._mask(text, more=False)[0] if self.active else text

    def replace(self, text: str, stand_in: Callable[[Held], str]) -> str:
        """As `text`, with something else than the mask. `recall` undoes it."""
        return self._scan(text, more=False, stand_in=stand_in)[0] if self.active else text

    def tail(self, text: str) -> str:
        """Mask a text whose beginning was cut off, perhaps in the middle of a secret."""
        ends = (form[i:] for form in self._forms for i in range(1, len(form)))
        cut = max((len(end) for end in ends if text.startswith(end)), default=0)
        return self.text(text[cut:])

    def data(self, data: bytes) -> bytes:
        if not self.active:
            return data
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def value(self, value: T, depth: int = 0) -> T:
        """Mask JSON data, and structs in place. Raises RecursionError past the nesting limit."""
        if depth > JSON_DEPTH:
            raise RecursionError
        masked: Any = value
        if isinstance(value, str):
            masked = self.text(value)
        elif isinstance(value, dict):
            masked = {self.text(key): self.value(item, depth + 1) for key, item in value.items()}
        elif isinstance(value, list):
            masked = [self.value(item, depth + 1) for item in value]
        elif isinstance(value, Struct):
            for name in value.__struct_fields__:
                field = getattr(value, name)
                # A typed number stays a number, and a fixed word stays that word.
                if field is not None and name not in _FIXED_FIELDS and name != "timestamp":
                    setattr(value, name, self.value(field, depth + 1))
        elif self.active and type(value) is int and MASK in self.text(str(value)):
            masked = MASK
        return cast(T, masked)

    def recall(self, held: Held | None) -> str:
        # The secrets are unknown where the sandbox is gone. What was held is then dropped.
        return self._forms[held[0]][: held[1]] if held and held[0] < len(self._forms) else ""

    def _mask(self, text: str, *, more: bool) -> tuple[str, Held | None]:
        masked, held = self._scan(text, more=more)
        if "\x1b" in masked:
            # Colours, such as grep's, can part a secret that a terminal shows whole. Then they go.
            bare = ESCAPE_SEQUENCE.sub("", text)
            whole = self._scan(text, more=False)[0] if held else masked
            if self._scan(bare, more=False)[0] != ESCAPE_SEQUENCE.sub("", whole):
                return self._scan(bare, more=more)
        return masked, held

    def _scan(
        self, text: str, *, more: bool, stand_in: Callable[[Held], str] | None = None
    ) -> tuple[str, Held | None]:
        parts: list[str] = []
        done = at = 0
        while match := self._suspect.search(text, at):
            start = match.start()
            left = len(text) - start
            at = start + 1
            longest, which = 0, 0
            for index, form in enumerate(self._forms):
                shared = _shared_length(text, start, form)
                if more and shared == left < len(form):
                    return "".join(parts) + text[done:start], (index, left)
                if shared >= min(len(form), _TELLING_CHARS):
                    # A line's end stays, where only that line of a secret shows.
                    length = shared if shared == len(form) else len(form[:shared].rstrip())
                    longest, which = max((longest, which), (length, index))
            if longest:
                parts += text[done:start], stand_in((which, longest)) if stand_in else MASK
                done = at = start + longest
        return "".join(parts) + text[done:], None


def _shared_length(text: str, start: int, form: str) -> int:
    if text.startswith(form, start):
        return len(form)
    length, most = 0, len(text) - start
    while length < most and text[start + length] == form[length]:
        length += 1
    return length
