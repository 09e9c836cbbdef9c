"""Each format: its translator alone, and a whole run through a host to `run.events()`."""

import sys
from dataclasses import dataclass
from functools import partial

from benchmarks import library, standin
from benchmarks.figures import report, report_time
from benchmarks.measuring import sized, timed
from benchmarks.scratch import scratch
from benchmarks.standin import ID, OPENED
from benchmarks.workload import FEW, RESULT, delta_line, json_line, numbered, output, write_output
from runjournal.agents import Launch, Turn
from runjournal.formats import PROTOCOLS, translator_for
from runjournal.formats.encoding import encode_batch
from runjournal.formats.translator import Translator
from runjournal.talk import Brief, Said

_TEXT = "word #"
_LINES = 100_000
_BRIEF = Brief(label="agent", permissions="ask")


def _rpc(method: str, **params: object) -> bytes:
    return json_line({"jsonrpc": "2.0", "method": method, "params": params})


def _chunk(**more: str) -> bytes:
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": _TEXT}, **more}
    return _rpc("session/update", sessionId=ID, update=update)


# The line that is repeated, and the last. The stand-in ends the turns of JSON-RPC.
_FORMATS = {
    "text": (f"{_TEXT}\n".encode(), b""),
    "ag-ui": (json_line({"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": _TEXT}), b""),
    "claude": (delta_line(_TEXT), RESULT),
    "codex": (
        json_line({"type": "item.completed", "item": {"type": "agent_message", "text": _TEXT}}),
        json_line({"type": "turn.completed"}),
    ),
    "grok": (json_line({"type": "text", "data": _TEXT}), json_line({"type": "end", "stopReason": "EndTurn"})),
    "claude-control": (delta_line(_TEXT), RESULT),
    "codex-app-server": (
        _rpc("item/agentMessage/delta", threadId=ID, turnId=ID, itemId="msg_1", delta=_TEXT),
        b"",
    ),
    "acp": (_chunk(messageId="msg_2d5b14b15001O3ZjQKQMa8TkrT"), b""),
    "grok-acp": (_chunk(), b""),
}


def _opened(format: str) -> Translator:
    translator = translator_for(format)("r", (), b"{}", _BRIEF)
    if format in PROTOCOLS:
        translator.receive(0, Said("go"))
    if format in PROTOCOLS and "claude" not in format:
        for number in range(1, 5 if "codex" in format else 3):
            translator.feed([json_line({"id": number, "result": OPENED}).rstrip()])
    return translator


async def _translate(format: str, block: list[bytes], times: int) -> None:
    translator = _opened(format)
    for _ in range(times):
        translator.feed(block)
        assert encode_batch(0, translator.take()).count >= len(block)


async def translators() -> None:
    for format, (line, _) in _FORMATS.items():
        block, times = list(numbered(line.rstrip(), 2000)), sized(_LINES // 2000)
        took = await timed(partial(_translate, format, block, times))
        report(f"the translator of {format}", len(block) * times / took, "lines/s")


@dataclass
class _TwoWay:
    name: str

    def launch(self, turn: Turn) -> Launch:
        return Launch(argv=[sys.executable, standin.__file__, str(output())], format=self.name, brief=_BRIEF)


async def whole_runs() -> None:
    for format, (line, last) in _FORMATS.items():
        with scratch():
            settings = {"agent": _TwoWay(format) if format in PROTOCOLS else library.cat(format)}
            write_output(numbered(line, FEW), last)
            report_time(f"format {format}, {FEW} lines", (await library.events(FEW, settings)).seconds)
            write_output(numbered(line, count := sized(_LINES)), last)
            took = (await library.events(count, settings)).seconds
            report(f"format {format}, {_LINES:,} lines", count / took, "lines/s")
