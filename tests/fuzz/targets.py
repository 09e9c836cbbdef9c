"""What must hold for any bytes, and where a fuzzer begins. Each check is a pure function of its input."""

import json
import random
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import msgspec

from runjournal import limits
from runjournal.formats import FORMATS, PROTOCOLS
from runjournal.formats.encoding import decode_batch, encode_batch
from runjournal.formats.sealing import expand
from runjournal.journal import exit_sentinel_line, parse_journal_exit
from runjournal.journal.decoder import LineSplitter
from runjournal.journal.sentinel import WINDOW_BYTES, split_sentinel
from runjournal.talk import Answer, Input, Said
from tests.formats.conversing import RECORDINGS, Player
from tests.formats.test_properties import LINES, SECRET, output_of
from tests.journal.test_splitter import content, expected
from tests.support.agui import assert_valid, text_of
from tests.support.translating import PATHS, ndjson, run_events

SENTINEL = exit_sentinel_line(PATHS, 3).encode()
# In the sentinel's and the splitter's input it stands for a long stretch, which a fuzzer is slow to grow.
STRETCH = b"\x01"
# In a conversation's input it begins an entry of the inbox.
ENTRY = b">"
_IN_JSON = msgspec.json.encode(SECRET)[1:-1]
_FORMS = [SECRET, json.dumps(SECRET)[1:-1], _IN_JSON.decode()]


def _chance(data):
    return random.Random(zlib.crc32(data))


def _cuts(data):
    chance = _chance(data)
    return sorted(chance.randint(0, len(data)) for _ in range(chance.randint(1, 12)))


def _stretched(data):
    return data.replace(STRETCH, b"x" * 1010, 12)


def _plain_sentinel(line):
    """`split_sentinel` by the standard library's parser, with no short cuts."""
    for start in reversed(range(max(0, len(line) - WINDOW_BYTES), len(line))):
        if line[start] == ord("{"):
            with suppress(ValueError, RecursionError):
                fields = json.loads(line[start:].decode())
                code = fields.get("__exit")
                whole = type(code) in (int, float) and abs(code) < 2**31 and code == int(code)
                return (line[:start], int(code)) if whole and fields.get("__nonce") == PATHS.nonce else None
    return None


def sentinel(data):
    lines = _stretched(data).split(b"\n")
    found = [split_sentinel(line, PATHS.nonce) for line in lines]
    for line, each in zip(lines, found, strict=True):
        # msgspec is the stricter parser, so it may refuse what the other takes.
        assert each is None or each == _plain_sentinel(line), "a false sentinel"
        assert split_sentinel(line + SENTINEL[:-1], PATHS.nonce) == (line, 3), "a hidden sentinel"
    codes = [None, *(each[1] for each in found if each)]
    assert parse_journal_exit(b"\n".join(lines), PATHS) == codes[-1], "not the last sentinel"


def splitter(data):
    journal, limit = _stretched(data), _chance(data).choice([10, 1010, limits.LINE_BYTES])
    wanted, start = (expected(journal, limit), len(journal)), 0
    for line in journal.split(b"\n")[:-1]:
        if found := split_sentinel(line, PATHS.nonce):
            wanted = [*expected(journal[:start] + found[0], limit), [found[1]]], start + len(line) + 1
            break
        start += len(line) + 1
    for cuts, takeover in (([], False), (_cuts(journal), False), (_cuts(journal), True)):
        lines, blocks = LineSplitter(PATHS.nonce), []
        with patch.object(limits, "LINE_BYTES", limit):
            for start, end in pairwise([0, *cuts, len(journal)]):
                if takeover and lines.exit_code is None:
                    lines, start = LineSplitter(PATHS.nonce, lines.offset), lines.offset
                blocks += lines.feed(journal[start:end])
            blocks += [lines.rest()] if lines.exit_code is None else []
        assert content(blocks) == wanted, "other lines"


def _check(events, stored):
    assert_valid(events)
    batch = encode_batch(0, events)
    assert len(decode_batch(batch)) == len(batch.data.decode().splitlines()) == len(events), "framing"
    messages = defaultdict(str)
    for event in events:
        if event["type"] in ("TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT"):
            messages[event["type"], event["messageId"]] += event["delta"]
    assert _IN_JSON not in batch.data + msgspec.json.encode(list(messages.values())), "a secret in an event"
    assert _IN_JSON not in b"".join(stored), "a secret in what is stored"


def _secrets(data):
    # A run with no secret takes other paths.
    return [SECRET] if SECRET[:4].encode() in data or zlib.crc32(data) % 2 else []


def one_way(format, data):
    secrets, states = _secrets(data), []
    events = run_events(format, data, secrets=secrets)
    assert events == run_events(format, data, secrets=secrets, cuts=_cuts(data), states=states), "cuts"
    _check(events, states)
    if format == "text":
        text = data.decode(errors="replace")
        masked = re.sub("|".join(re.escape(form) for form in _FORMS), "***", text)
        assert text_of(events) == masked, "other text"
    return events


def _heads(format):
    return [(head, steps) for head, *steps in RECORDINGS.values() if head["format"] == format]


def _play(format, data, *, reload):
    """The first line chooses the brief. Each other is the agent's, or an entry that a host would accept."""
    choice, *lines = data.split(b"\n")
    heads, number = _heads(format), sum(choice)
    permissions = ("ask", "allow", "deny")[number // 32 % 3]
    brief = {**heads[number % 32 % len(heads)][0]["brief"], "permissions": permissions}
    player = Player(format, brief, secrets=_secrets(data), reload=reload)
    player.enter(Said("Go"))
    for line in lines:
        if not line.startswith(ENTRY):
            player.hear(line)
            continue
        try:
            given = msgspec.json.decode(line[1:], type=Input)
        except (ValueError, RecursionError):
            continue
        if isinstance(given, Answer) and (asked := player.conversation.talk.asked.get(given.approval_id)):
            count = len(asked.approval.questions) * given.approved
            given = msgspec.structs.replace(given, answers=[*given.answers, *["yes"] * count][:count])
        player.enter(given)
    return player


def two_way(format, data):
    player, reloaded = _play(format, data, reload=False), _play(format, data, reload=True)
    events, sent = player.end(), player.sent()
    assert (events, sent) == (reloaded.end(), reloaded.sent()), "takeovers"
    _check(events, [msgspec.json.encode(sent), *player.states])
    for line in sent:
        json.loads(expand(json.dumps(line, ensure_ascii=False), {}, _secrets(data)))
    return events


TARGETS = {
    "splitter": splitter,
    "sentinel": sentinel,
    **{format: partial(one_way, format) for format in FORMATS},
    **{format: partial(two_way, format) for format in PROTOCOLS},
}


def seeds(target):
    if target in PROTOCOLS:
        return [
            bytes([96 + number, 10])
            + b"".join(
                ndjson(step["agent"]) if "agent" in step else ENTRY + ndjson(step["entry"])
                for step in steps[1:]
                if "host" not in step
            )
            for number, (_, steps) in enumerate(_heads(target))
        ]
    folder = Path(__file__).parents[1] / "formats" / f"{target if target in LINES else 'codex'}_recordings"
    recorded = [path.read_bytes() for path in sorted(folder.glob("*.ndjson"))]
    if target in LINES:
        return recorded + [b"\n".join(output_of(target, seed).split(b"\n")[:20]) for seed in range(20)]
    if target == "text":
        return [*recorded, f"😀\r\n{SECRET}\u2028\n{SECRET[:4]}".encode()]
    return [each[-300:] + tail + SENTINEL for each in recorded for tail in (b"", STRETCH * 5)]
