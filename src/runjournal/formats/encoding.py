"""Events to the bytes that are stored and sent, and back."""

import re
from collections.abc import Iterator
from functools import cache

import msgspec
from msgspec.structs import replace

from runjournal import events as ev
from runjournal.limits import EVENT_BYTES, show_bytes
from runjournal.records import Batch

_encoder = msgspec.json.Encoder()

# JSON allows these raw, but some clients split lines at them and terminals obey the C1 controls.
_C1_CONTROL = re.compile(rb"\xc2[\x80-\x9f]")
_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF_PAIR = re.compile(rb"\\u(?:%s(?!\\u%s)|(?<!\\u%s\\u)%s)" % (_HIGH, _LOW, _HIGH, _LOW))

# Room for the id and the framing that a transport adds.
_LIMIT_BYTES = EVENT_BYTES - 1024
# A character takes at most six bytes, which leaves room for the event's other fields.
_PIECE_CHARS = _LIMIT_BYTES // 8
_NOTICE = f"\n[cut: an event holds at most {show_bytes(EVENT_BYTES)}]"


def encode_batch(first: int, events: list[ev.Event], *, by_host: bool = False) -> Batch:
    data = _encode(events)
    if len(data) > _LIMIT_BYTES:
        del data
        events = [piece for event in events for piece in _fit(event)]
        data = _encode(events)
    return Batch(first, len(events), data, by_host)


def decode_batch(batch: Batch) -> list[ev.Event]:
    events: list[ev.Event] = _decoder().decode_lines(batch.data)
    return events


@cache
def _decoder() -> "msgspec.json.Decoder[ev.Event]":
    return msgspec.json.Decoder(ev.Event)


def envelope(id_prefix: str) -> bytes:
    """The template of `{"id": …, "chunk": …}` for `Batch.framed`."""
    return b'{"id":"%s%%d","chunk":%%s}' % id_prefix.encode()


def escape_json(data: bytes) -> bytes:
    """The same JSON, safe for a terminal and for any reader of lines."""
    if data.isascii():
        return data
    # To look for one byte is many times quicker than for several.
    if b"\xe2" in data:
        data = data.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
    # One pass for each of the 32 that occurs, since `sub` would make an object for every occurrence.
    at = data.find(b"\xc2")
    while at >= 0 and (control := _C1_CONTROL.search(data, at)):
        data, at = data.replace(control[0], rb"\u00%02x" % control[0][1]), control.start()
    return data


def mend_surrogates(data: bytes) -> bytes:
    """JSON with U+FFFD for half a surrogate pair, as JavaScript writes where a string was cut in an emoji."""
    if rb"\ud" not in data and rb"\uD" not in data:
        return data
    # With its backslashes spelled another way, each that is left begins an escape.
    return _HALF_PAIR.sub(rb"\\ufffd", data.replace(rb"\\", rb"\u005c"))


def _encode(events: list[ev.Event]) -> bytes:
    return escape_json(_encoder.encode_lines(events))


def _fit(event: ev.Event) -> Iterator[ev.Event]:
    """The event within the size limit: a delta in pieces, anything else cut and saying so."""
    size = len(_encode([event]))
    if size <= _LIMIT_BYTES:
        yield event
    elif event.raw_event is not None or len(_encoder.encode(event.metadata)) > _LIMIT_BYTES // 16:
        metadata = None if event.raw_event is None else event.metadata
        yield from _fit(replace(event, raw_event=None, metadata=metadata))
    elif isinstance(event, ev.TextMessageContent | ev.ReasoningMessageContent | ev.ToolCallArgs):
        for at in range(0, len(event.delta), _PIECE_CHARS):
            yield replace(event, delta=event.delta[at : at + _PIECE_CHARS])
    else:
        yield from _fit(_cut(event, _LIMIT_BYTES / size * 0.95))


def _cut(event: ev.Event, share: float) -> ev.Event:
    def shorten(value: object) -> str:
        text = value if isinstance(value, str) else _encoder.encode(value).decode()
        return text[: int(len(text) * share)] + _NOTICE

    match event:
        case ev.ToolCallResult():
            return replace(event, content=shorten(event.content))
        case ev.Custom(name="agent.output" | "agent.error", value={"text": str(text), **rest}) if not rest:
            return replace(event, value={"text": shorten(text)})
        case ev.RunFinished():
            return replace(event, result=shorten(event.result), outcome=ev.RunOutcome("success"))
        case ev.SubagentFinished():
            return replace(event, result=shorten(event.result))
        case ev.SubagentError():
            return replace(event, message=shorten(event.message))
        case ev.SubagentStarted():
            return replace(event, description=shorten(event.description))
        case ev.TextMessageStart():
            return replace(event, name=None)
        case _:
            # Nothing depends on these, so a notice can stand in.
            return ev.Custom("event.cut", {"type": event.type, "text": shorten(event)[:4096] + _NOTICE})
