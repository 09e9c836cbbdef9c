"""Takes journal bytes to a whole run's events, with no I/O."""

import json
from itertools import pairwise

from runjournal.events import RunStarted
from runjournal.formats import translator_for
from runjournal.formats.encoding import encode_batch
from runjournal.host.ending import Evidence, conclude
from runjournal.journal import exit_sentinel_line, journal_paths
from runjournal.journal.decoder import LineSplitter, translate
from runjournal.records import Place, RunRecord, Spec

PATHS = journal_paths("r")


def ndjson(*lines):
    return b"".join(
        (line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n" for line in lines
    )


def record_of(format="text", **fields):
    place = Place("local", "/work", "/journals")
    spec = Spec(
        agent="agent", title="", argv=["agent"], format=format, place=place, nonce=PATHS.nonce, fingerprint=""
    )
    defaults = {"key": "k" * 24, "owner": "", "id": "r", "thread_id": "t", "turn": 1, "status": "running"}
    return RunRecord(spec=spec, **{**defaults, **fields})


def run_events(format, output, *, exit_code=0, cuts=(), secrets=(), stop=None, states=None):
    """At each cut the host dies: the next has only the saved state, which is also added to `states`."""
    journal = output + exit_sentinel_line(PATHS, exit_code).encode()
    events, saved, offset = [RunStarted("t", "r")], b"{}", 0
    for _, end in pairwise([0, *sorted(cuts), len(journal)]):
        translator, splitter = translator_for(format)("r", secrets, saved), LineSplitter(PATHS.nonce, offset)
        for block in splitter.feed(journal[offset:end]):
            events += translate(translator, block)
        saved, offset = translator.save(), splitter.offset
        if states is not None:
            states.append(saved)
        if splitter.exit_code is not None:
            break
    return ended(format, translator, events, exit_code=splitter.exit_code, stop=stop)


def ended(format, translator, events, **evidence):
    """`events` and the last ones of the run, as a viewer gets them."""
    _, last = conclude(record_of(format), translator, Evidence(**evidence))
    return [json.loads(line) for line in encode_batch(0, events + last).lines()]


def api(kind, index=None, **fields):
    """One of Claude Code's `stream_event` lines."""
    return {
        "type": "stream_event",
        "event": {"type": kind, **({} if index is None else {"index": index}), **fields},
    }


def text_delta(text, index=0):
    return api("content_block_delta", index, delta={"type": "text_delta", "text": text})


def whole(*blocks, parent=None, id="m1"):
    return {"type": "assistant", "message": {"id": id, "content": list(blocks)}, "parent_tool_use_id": parent}


def tool_use(call_id, name="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id, content, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}
    return {"type": "user", "message": {"role": "user", "content": [block]}}


SUCCESS = {"type": "result", "subtype": "success", "is_error": False, "result": "ok"}
