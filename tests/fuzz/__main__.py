"""Fuzzes one target of `targets.py` with atheris, which is not among the development dependencies.

    python -m tests.fuzz TARGET SECONDS FOLDER

FOLDER keeps the corpus, and the first input of each kind of failure. With 0 seconds it only replays them.
"""

import json
import os
import random
import sys
import traceback
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["runjournal"]):
    from runjournal.formats import FORMATS, PROTOCOLS, translator_for
    from runjournal.host import ending  # noqa: F401
    from runjournal.journal import decoder  # noqa: F401

    list(map(translator_for, FORMATS | PROTOCOLS))

from tests.formats.test_conversation_properties import mangled
from tests.fuzz.targets import ENTRY, TARGETS, seeds
from tests.support.agui import client_messages

target, seconds, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3], sys.argv[1])
SEEDS = seeds(target)
SEED_LINES = [line for seed in SEEDS for line in seed.split(b"\n")]


def grafted(value, donor, chance):
    """With one part replaced by a part of another line, or that part added."""
    if isinstance(donor, dict) and donor and isinstance(value, dict) and chance.random() < 0.9:
        key = chance.choice(list(donor))
        return {**value, key: grafted(value.get(key), donor[key], chance)}
    return donor


def mutate(data, most_bytes, seed):
    """Changes to bytes alone seldom leave a line of JSON readable."""
    chance, lines = random.Random(seed), data.split(b"\n")
    at = chance.randrange(len(lines))
    match chance.randrange(8) if target in FORMATS | PROTOCOLS and target != "text" else None:
        case None:
            return atheris.Mutate(data, most_bytes)
        case 0:
            lines[at] = atheris.Mutate(lines[at] or b"{}", len(lines[at]) + 64)
        case 1:
            lines.insert(at, chance.choice(chance.choice([lines, SEED_LINES])))
        case 2:
            del lines[at : at + chance.randint(1, 8)]
        case kind:
            mark = ENTRY * lines[at].startswith(ENTRY)
            with suppress(ValueError, RecursionError):
                value = json.loads(lines[at].removeprefix(mark))
                if kind < 5:
                    value = grafted(value, json.loads(chance.choice(SEED_LINES)), chance)
                else:
                    value = mangled(value, chance)
                lines[at] = mark + json.dumps(value).encode()
    return b"\n".join(lines)[:most_bytes]


def attempt(data):
    """A failure is noted and the search goes on, so that one fault does not hide the next."""
    try:
        return TARGETS[target](data)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} {place.name} {place.line}"
        if not (path := folder / f"failure-{zlib.crc32(kind.encode()):08x}").exists() or not seconds:
            path.write_bytes(data)
            print(path, "".join(traceback.format_exception(error)[-4:]), flush=True)
        failures.append(kind)


def replay():
    """The real client is too slow to ask about every input, so it gets those that reached new code."""
    paths = [*folder.glob("failure-*"), *folder.glob("corpus/*")]
    streams = {path: events for path in paths if (events := attempt(path.read_bytes()))}
    for path, made in zip(streams, client_messages(*streams.values()), strict=True):
        if isinstance(made, dict):
            failures.append(made)
            print(path, made)
    print(f"{len(paths)} inputs, {len(failures)} failures")
    return bool(failures)


failures = []
os.makedirs(folder / "corpus", exist_ok=True)
for number, seed in enumerate(SEEDS):
    (folder / "corpus" / f"seed-{number}").write_bytes(seed)
if not seconds:
    sys.exit(replay())
options = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={folder}/failure-"]
atheris.Setup(
    [sys.argv[0], str(folder / "corpus"), *options],
    lambda data: attempt(data) and None,
    custom_mutator=mutate,
)
atheris.Fuzz()
