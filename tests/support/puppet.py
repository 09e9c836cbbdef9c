"""An ACP agent that does what its prompt says, a step to a line.

    say TEXT        a delta             ask NAME...    asks for all these tools at once, and runs the allowed
    gate NAME       waits for `Gate`    question TEXT  asks its user, and says the answer
    call TOOL JSON  a host tool         sub STEP       does the step as a sub-agent
    exit CODE                           deaf           from now on ignores a cancel
    pause SECONDS

Any other line is said back. Each tool that it runs adds a line to `ran`, and all that it reads goes to
`stdin`, both in its HOME. It has Grok Build's extensions, so `GrokBuild(executable=…)` can run it too.
"""

import itertools
import json
import os
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

HOME = Path.home()
COMMAND = [sys.executable, "-I", os.path.abspath(__file__)]

ids, waiting, printing = itertools.count(), {}, threading.Lock()
cancelled, deaf = threading.Event(), threading.Event()


def send(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def request(method, **params):
    waiting[request_id := next(ids)] = Future()
    send(id=request_id, method=method, params=params)
    return waiting[request_id]


def update(session, kind, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(session, text):
    update(session, "agent_message_chunk", content={"type": "text", "text": text})


def begin_call(session, name, arguments):
    call = {"toolCallId": f"call-{os.getpid()}-{next(ids)}", "title": name, "rawInput": arguments}
    update(session, "tool_call", **call)
    return call


def end_call(session, call, text, failed):
    content = [{"type": "content", "content": {"type": "text", "text": text}}]
    status = "failed" if failed else "completed"
    update(session, "tool_call_update", toolCallId=call["toolCallId"], status=status, content=content)


def ask(session, name):
    call = begin_call(session, name, {"command": f"do {name}"})
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
    asked, done = (
        request("session/request_permission", sessionId=session, toolCall=call, options=options),
        Future(),
    )

    def answered(_):
        if allowed := asked.result()["outcome"].get("optionId") == "allow_once":
            with (HOME / "ran").open("a") as file:
                file.write(f"{name}\n")
        end_call(session, call, "ran" if allowed else "refused", not allowed)
        done.set_result(None)

    asked.add_done_callback(answered)
    return done


def perform(session, step):
    verb, _, rest = step.partition(" ")
    match verb:
        case "say":
            say(session, rest)
        case "ask":
            for done in [ask(session, name) for name in rest.split()]:
                done.result()
        case "gate":
            (HOME / f"{rest}.reached").touch()
            while not (HOME / rest).exists() and not cancelled.is_set():
                time.sleep(0.01)
        case "question":
            questions = [{"question": rest, "options": [{"label": "Red"}, {"label": "Blue"}]}]
            result = request("_x.ai/ask_user_question", sessionId=session, questions=questions).result()
            say(session, result["answers"][rest][0] if "answers" in result else "declined")
        case "call":
            name, _, arguments = rest.partition(" ")
            params = {"name": name, "arguments": json.loads(arguments or "{}")}
            call = begin_call(session, name, params["arguments"])
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            result = request("_x.ai/mcp/sdk_call", serverId="host", message=message).result()["result"]
            end_call(session, call, result["content"][0]["text"], result["isError"])
        case "sub":
            perform("inner", rest)
        case "pause":
            time.sleep(float(rest))
        case "deaf":
            deaf.set()
        case "exit":
            os._exit(int(rest))
        case _:
            say(session, step)


def turn(request_id, prompt):
    for step in prompt.split("\n"):
        if not cancelled.is_set():
            perform("outer", step)
    reason = "cancelled" if cancelled.is_set() else "end_turn"
    send(id=request_id, result={"stopReason": reason, "usage": {"inputTokens": 100, "outputTokens": 10}})


def main():
    for line in sys.stdin.buffer:
        with (HOME / "stdin").open("ab") as file:
            file.write(line)
        match message := json.loads(line):
            case {"method": "initialize"}:
                send(
                    id=message["id"],
                    result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}},
                )
            case {"method": "session/prompt", "params": {"prompt": [{"text": prompt}]}}:
                threading.Thread(target=turn, args=(message["id"], prompt), daemon=True).start()
            case {"method": "session/cancel"}:
                deaf.is_set() or cancelled.set()
            case {"method": _}:
                send(id=message["id"], result={"sessionId": "outer"})
            case _:
                waiting.pop(message["id"]).set_result(message.get("result"))


if __name__ == "__main__":
    main()
