"""From `approve` until the agent has read the answer."""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack

from benchmarks.figures import report_delays
from benchmarks.measuring import sized
from benchmarks.scratch import on_postgres, scratch
from runjournal import Host
from runjournal.agents import Acp
from runjournal.sandboxes import Local

COUNT = 100

# It asks again and again, and at the end says when it read each answer.
AGENT = """
import json, sys, time
def send(**message): print(json.dumps(message), flush=True)
for _ in range(2): send(id=json.loads(input())["id"], result={"sessionId": "s"})
prompt, times = json.loads(input()), []
for n in range(int(sys.argv[1])):
    params = {"toolCall": {"toolCallId": str(n)}, "options": [{"optionId": "y", "kind": "allow_once"}]}
    send(id=n, method="session/request_permission", params=params)
    input()
    times.append(time.time())
update = {"sessionUpdate": "agent_message_chunk", "content": {"text": json.dumps(times)}}
send(method="session/update", params={"update": update})
send(id=prompt["id"], result={"stopReason": "end_turn"})
"""
DRIVER = """
import asyncio
from runjournal import Host
async def main():
    async with Host() as host:
        run = await host.get("r")
        await run.refresh()
        print(flush=True)
        await run.ended()
asyncio.run(main())
"""


async def _measure(name: str, *, direct: bool = True, elsewhere: bool = False) -> None:
    settings = {
        "agent": Acp([sys.executable, "-c", AGENT, str(sized(COUNT))]),
        "sandbox": Local(direct_reads=direct),
    }
    with scratch():
        async with AsyncExitStack() as stack:
            async with Host(**settings) as first:
                await (await first.start("go", run_id="r")).waiting()
            if elsewhere:
                other = await asyncio.create_subprocess_exec(sys.executable, "-c", DRIVER, stdout=-1)
                stack.push_async_callback(other.wait)
                await other.stdout.readline()
            run, began = await (await stack.enter_async_context(Host(**settings))).get("r"), []
            while await run.waiting():
                # Out of step with any beat of the driver's.
                await asyncio.sleep(0.011 * (len(began) % 7))
                began.append(time.time())
                await run.approve()
            read = json.loads(await run.text())
    delays = [end - start for start, end in zip(began, read, strict=True)]
    report_delays(f"an approval to the agent, {name}", delays)


async def sqlite() -> None:
    await _measure("through its driver's host")
    await _measure("through another process", elsewhere=True)
    await _measure("delivered by the shell", direct=False)


async def postgres() -> None:
    for pooled in (False, True):
        with on_postgres(pooled=pooled):
            await _measure("through another process", elsewhere=True)
