"""Each translator alone: lines to encoded events."""

import json
import time
from functools import partial

from benchmarks.workload import delta_line, median, report
from runjournal.formats import PROTOCOLS, translator_for
from runjournal.formats.encoding import encode_batch
from runjournal.formats.translator import Translator
from runjournal.talk import Brief, Said

LINES = {
    "text": lambda text: text.encode(),
    "ag-ui": lambda text: json.dumps(
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": text}
    ).encode(),
    "claude": lambda text: delta_line(text).rstrip(),
    "codex": lambda text: json.dumps(
        {"type": "item.completed", "item": {"type": "agent_message", "text": text}}
    ).encode(),
    "grok": lambda text: json.dumps({"type": "text", "data": text}).encode(),
    "claude-control": lambda text: delta_line(text).rstrip(),
    "codex-app-server": lambda text: _rpc(
        "item/agentMessage/delta", threadId=ID, turnId=ID, itemId="msg_1", delta=text
    ),
    "acp": lambda text: _chunk(text, messageId="msg_2d5b14b15001O3ZjQKQMa8TkrT"),
    "grok-acp": lambda text: _chunk(text),
}
ID = "01a2d5ac-40a6-7581-bd23-df513b75f7ad"


def _rpc(method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode()


def _chunk(text: str, **more: str) -> bytes:
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **more}
    return _rpc("session/update", sessionId=ID, update=update)


def _opened(format: str) -> Translator:
    translator = translator_for(format)("r", (), b"{}", Brief(label="agent", permissions="ask"))
    if format in PROTOCOLS:
        translator.receive(0, Said("go"))
    if format in PROTOCOLS and "claude" not in format:
        result = {"sessionId": ID, "thread": {"id": ID}, "turn": {"id": ID}}
        for number in range(1, 5 if "codex" in format else 3):
            translator.feed([json.dumps({"id": number, "result": result}).encode()])
    return translator


async def _seconds(format: str, blocks: list[list[bytes]]) -> float:
    translator, began = _opened(format), time.perf_counter()
    for lines in blocks:
        translator.feed(lines)
        assert encode_batch(0, translator.take()).count >= len(lines)
    return time.perf_counter() - began


async def translators() -> None:
    for format, line in LINES.items():
        blocks = [[line(f"words {n} ") for n in range(2000)]] * 100
        report(
            f"the translator of {format}",
            f"{200_000 / await median(partial(_seconds, format, blocks)):,.0f} lines/s",
        )
