"""The agents: a one-way command and a two-way ACP agent. Each keeps its own account of what it did."""

import asyncio
import itertools
import json

from runjournal.agents import Command, Launch
from runjournal.talk import Brief

SECRET = "Zebra-secret-0123456789"


class Program:
    """One that is `endless` works until it is cancelled."""

    def __init__(self, world, name, *, endless):
        self.name = name
        self.prompt = f"the prompt of {name}"
        self.endless = endless
        self.launches = 0
        self.stdout = bytearray()
        self.finished = False
        self.exit_code = 0
        self.task = None
        self._world = world
        self._pace_s = world.dice.choice((0.01, 0.1, 0.4))

    async def launch(self, machine, base, inbox, stdin):
        self._world.log("agent", f"{self.name} launched")
        self.launches += 1
        self.task, self._machine, self._base = asyncio.current_task(), machine, base
        await self._work(inbox, stdin)
        self._world.log("agent", f"{self.name} exits with {self.exit_code}")
        self.finished = True
        return self.exit_code

    def _write(self, data):
        self.stdout += data
        self._machine.append(f"{self._base}.ndjson", data)


class OneWay(Program):
    """It writes in pieces that cut lines and characters. With an `exit_code` of None its machine dies."""

    def __init__(self, world, name, *, endless, leaks):
        super().__init__(world, name, endless=endless)
        dice = world.dice
        self.settings = {"agent": Command([name]), "tools": []}
        self.exit_code = dice.choice((0, 0, 0, 0, 3, None))
        self.stderr = dice.choice(("", "a warning\n"))
        text = "".join(f"line {n} é☃\n" for n in range(dice.randrange(12))) + dice.choice(("", "the end"))
        data = text.encode()
        cuts = sorted(dice.randint(0, len(data)) for _ in range(dice.randrange(10)))
        self._pieces = [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
        if leaks:
            self._pieces.insert(dice.randrange(len(self._pieces)), SECRET.encode())

    async def _work(self, inbox, stdin):
        self._world.expect_equal(stdin, self.prompt.encode(), "inbox", f"the stdin of {self.name}")
        self._machine.append(f"{self._base}.err", self.stderr.encode())
        for piece in self._pieces:
            await self._world.pause(self._pace_s)
            self._write(piece)
        if self.endless:
            await asyncio.Event().wait()


class _Acp:
    name = "acp"

    def __init__(self, program):
        self._program = program

    def launch(self, turn):
        brief = Brief(label="acp", permissions="ask", tools=turn.tools)
        return Launch(argv=[self._program], format="grok-acp", brief=brief, needs_prompt=True)


class TwoWay(Program):
    """In its first turn it talks, asks and calls the host's tool. It says any later prompt back."""

    def __init__(self, world, name, *, endless):
        super().__init__(world, name, endless=endless)
        self.settings = {"agent": _Acp(name)}
        self.fed = []
        self.prompts = []
        # In order: ("text", delta), ("call", id) and ("result", id, text).
        self.told = []
        # By tool call: whether it was allowed, and what the host's tool gave.
        self.allowed = {}
        self.returned = {}
        self._steps = world.dice.choices(("say", "ask", "ask twice", "call"), k=world.dice.randint(1, 4))
        self._ids = itertools.count()
        self._requests = {}
        self._halted = asyncio.Event()
        self._writing = asyncio.Lock()

    async def _work(self, inbox, stdin):
        async with asyncio.TaskGroup() as tasks:
            for number in itertools.count():
                while (line := self._machine.files.get(f"{inbox}/{number}")) is None:
                    await self._machine.changed(f"{inbox}/{number}")
                self.fed.append(bytes(line))
                if not line:
                    return
                self._receive(json.loads(line), tasks)

    def _receive(self, message, tasks):
        match message:
            case {"method": "initialize"}:
                tasks.create_task(self._send(id=message["id"], result={"protocolVersion": 1}))
            case {"method": "session/new"}:
                tasks.create_task(self._send(id=message["id"], result={"sessionId": "s"}))
            case {"method": "session/prompt", "params": {"prompt": [{"text": prompt}]}}:
                self.prompts.append(prompt)
                tasks.create_task(self._turn(message["id"], prompt))
            case {"method": "session/cancel"}:
                if self._world.chance(0.8):
                    self._halted.set()
            case {"id": request_id, "result": result} if request_id in self._requests:
                if not (waiting := self._requests.pop(request_id)).done():
                    waiting.set_result(result)
            case _:
                self._world.expect(False, "inbox", f"{self.name} did not expect {message}")

    async def _turn(self, request_id, prompt):
        for step in self._steps if len(self.prompts) == 1 else ["say"]:
            await self._world.pause(self._pace_s)
            if self._halted.is_set():
                break
            if step == "say":
                text = f"{next(self._ids)} é☃ {prompt}"
                await self._update(("text", text), "agent_message_chunk", content=_text(text))
            elif step == "call":
                await self._use("charge", self._call)
            else:
                await asyncio.gather(*(self._use("shell", self._ask) for _ in step.split()))
        if self.endless:
            await self._halted.wait()
        reason = "cancelled" if self._halted.is_set() else "end_turn"
        await self._send(id=request_id, result={"stopReason": reason})

    async def _use(self, tool, work):
        key = f"{self.name}-call-{next(self._ids)}"
        call = {"toolCallId": key, "title": tool, "rawInput": {"item": key}}
        await self._update(("call", key), "tool_call", **call)
        text = await work(key, call)
        content = [{"type": "content", "content": _text(text)}]
        done = {"toolCallId": key, "status": "completed", "content": content}
        await self._update(("result", key, text), "tool_call_update", **done)

    async def _ask(self, key, call):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        result = await self._request("session/request_permission", toolCall=call, options=options)
        if chosen := result["outcome"].get("optionId"):
            self.allowed[key] = chosen == "allow_once"
        return chosen or "withdrawn"

    async def _call(self, key, call):
        params = {"name": "charge", "arguments": call["rawInput"]}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        result = await self._request("_x.ai/mcp/sdk_call", serverId="host", message=message)
        self.returned[key] = result["result"]["content"][0]["text"]
        return self.returned[key]

    async def _request(self, method, **params):
        request_id = next(self._ids)
        answer = self._requests[request_id] = asyncio.get_running_loop().create_future()
        await self._send(id=request_id, method=method, params={"sessionId": "s", **params})
        return await answer

    async def _update(self, fact, kind, **fields):
        params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
        await self._send(fact, method="session/update", params=params)

    async def _send(self, fact=None, **message):
        line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n"
        async with self._writing:
            if self._world.chance(0.2):
                cut = self._world.dice.randrange(len(line) - 1)
                self._write(line[:cut])
                await self._world.pause(0.1)
                line = line[cut:]
            self._write(line)
            self.told += [fact] if fact else []


def _text(text):
    return {"type": "text", "text": text}
