"""Each translator alone: lines to encoded events."""

import json
import time
from functools import partial

from benchmarks.workload import delta_line, median, report
from runjournal.formats import translator_for
from runjournal.formats.encoding import encode_batch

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
}


async def _seconds(format: str, blocks: list[list[bytes]]) -> float:
    translator, began = translator_for(format)("r"), time.perf_counter()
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
