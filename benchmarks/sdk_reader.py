"""`sdk_reader CLI [COUNT]` reads a stand-in CLI through claude-agent-sdk, and prints its cost or its delays.

The SDK starts the CLI, reads its stdout through a pipe, and yields each line as a typed message. It stores
nothing, serves nothing, makes no AG-UI events and masks nothing, and the run does not outlive it. Its
counterpart is `run.events()`. As there, imports are not timed and the agent's start is.
"""

import asyncio
import json
import sys
import time
from collections.abc import Callable

from claude_agent_sdk import ClaudeAgentOptions, StreamEvent, query

from benchmarks.measuring import peak_mb, timed


async def _read(on_text: Callable[[str], object]) -> int:
    seen, options = 0, ClaudeAgentOptions(cli_path=sys.argv[1], include_partial_messages=True)
    async for message in query(prompt="go", options=options):
        if type(message) is StreamEvent:
            seen += 1
            on_text(message.event["delta"]["text"])
    return seen


async def _cost(count: int) -> list[float]:
    async def once() -> None:
        assert await _read(len) == count

    return [await timed(once), peak_mb()]


async def _delays() -> list[float]:
    delays: list[float] = []
    await _read(lambda text: delays.append((time.monotonic_ns() - int(text[1:])) / 1e9))
    return delays


print("ready", flush=True)
print(json.dumps(asyncio.run(_cost(int(sys.argv[2])) if sys.argv[2:] else _delays())))
