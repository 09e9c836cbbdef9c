"""Whatever a two-way agent prints: valid events, no secret kept, and an answer to each request."""

import json
import random
from functools import reduce

import pytest

from runjournal.talk import Answer, Halt, Returned, Said
from tests.formats.conversing import RECORDINGS, Player
from tests.support.agui import assert_valid, client_messages

SECRET = 'hunter2"é/x'
TOO_DEEP = reduce(lambda inner, _: {"k": inner}, range(120), {})
JUNK = [None, True, -1, 7, 2**70, 1.5, "", "\ud800", "\ufdd0t0;", [], {}, [{}], TOO_DEEP, {SECRET: SECRET}]
SEEDS = range(100)


def mangled(value, chance):
    """With one part spoilt, dropped, or holding the secret."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        copy, key = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.1:
            del copy[key]
        else:
            copy[key] = mangled(value[key], chance)
        return copy
    return f"{value}{SECRET}" if isinstance(value, str) and chance.random() < 0.6 else chance.choice(JUNK)


def is_request(line, format):
    if not isinstance(line, dict):
        return False
    if format == "claude-control":
        return line.get("type") == "control_request" and isinstance(line.get("request_id"), str)
    return isinstance(line.get("method"), str) and type(line.get("id")) in (int, str)


def responses(player):
    return sum(
        line.get("type") == "control_response" or ("id" in line and "method" not in line)
        for line in filter(None, player.sent())
    )


def play(name, seed, *, reload=False):
    """A recording with some lines mangled or out of place, for a host that answers all at once."""
    chance, (head, *steps) = random.Random(seed), RECORDINGS[name]
    brief = {**head["brief"], "permissions": chance.choice(["ask", "ask", "allow", "deny"])}
    player = Player(head["format"], brief, secrets=[SECRET], reload=reload)
    player.enter(Said(f"Use {SECRET}"))
    lines, owed = [step["agent"] for step in steps if "agent" in step], 0
    for line in lines:
        line = chance.choice(lines) if chance.random() < 0.05 else line
        # Requests are few, and matter most.
        if chance.random() < (0.7 if is_request(line, head["format"]) else 0.15):
            line = mangled(line, chance)
        before = responses(player)
        player.hear(line)
        # A request whose method or id is spoilt may be refused, or not be known for one.
        spoilt = isinstance(line, dict) and ({"method", "id"} <= line.keys() or "request" in line)
        owed += is_request(line, head["format"]) or (spoilt and responses(player) > before)
        for key, asked in list(player.conversation.talk.asked.items()):
            answers = [SECRET] * len(asked.approval.questions)
            player.enter(chance.choice([Answer(key, True, "", answers), Answer(key, False, SECRET)]))
        for key in list(player.conversation.talk.called):
            player.enter(Returned(key, SECRET))
        state = player.conversation.state
        if not (state.talk.closed or state.talk.halted):
            # One request may wait for the input of its call.
            assert responses(player) + bool(getattr(state, "early", None)) == owed, (seed, line)
        if chance.random() < 0.02:
            player.enter(chance.choice([Said(SECRET), Said("More"), Halt()]))
    return player


@pytest.mark.parametrize("name", RECORDINGS)
def test_any_mangled_recording(name):
    streams = []
    for seed in SEEDS:
        player, reloaded = play(name, seed), play(name, seed, reload=True)
        streams.append(events := player.end())
        assert (events, player.sent()) == (reloaded.end(), reloaded.sent()), seed
        assert_valid(events)
        assert "hunter2" not in json.dumps([events, player.sent()]) + str(player.states), seed
    made = client_messages(*streams)
    assert [(seed, each) for seed, each in zip(SEEDS, made, strict=True) if isinstance(each, dict)] == []
