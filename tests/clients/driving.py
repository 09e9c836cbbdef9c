"""Real clients under Node, and an agent that plays recordings to them."""

import json
import shlex
from pathlib import Path

from tests.support.agui import text_of
from tests.support.processes import until
from tests.support.server import read_sse

RECORDINGS = Path(__file__).parent.parent / "formats" / "claude_recordings"
TRUTH = json.loads((RECORDINGS / "truth.json").read_text())
HELLO = TRUTH["text"]["last_text"]
PELICAN = TRUTH["resume_turn1"]["last_text"]
# A prompt whose answer waits at the gate, and what it has said by then.
HELD, HALF = "text 6", "Hello from the scripted "


def player(gate):
    """The prompt is a recording's name, and perhaps the number of lines after which to wait at the gate."""
    return f"""
        read -r name held
        echo "$name" >>"$HOME/starts"
        file={shlex.quote(str(RECORDINGS))}/$name.ndjson
        if [ "$held" ]; then head -n "$held" "$file"; {gate.sh}; fi
        tail -n "+$((${{held:-0}} + 1))" "$file"
        [ "$name" != api_401 ]
    """


def starts():
    return (Path.home() / "starts").read_text().split()


def runs_of(server):
    """Oldest first."""
    return server.http.get("/runs").json()["runs"][::-1]


def statuses(server):
    return [run["status"] for run in runs_of(server)]


def stored_events(server):
    responses = [server.http.get(f"/runs/{run['id']}/events") for run in runs_of(server)]
    return [event["chunk"] for response in responses for event in read_sse(response)]


def outline(events):
    """Without the fields that clients add or move."""
    return [(event["type"], event.get("messageId"), event.get("delta")) for event in events]


def said(state):
    """Each message's role and text."""
    return [
        (each["role"], each.get("content") or "".join(part["content"] for part in each.get("parts", [])))
        for each in state["messages"]
    ]


def shown(messages):
    """Roles and parts, a sub-agent's too. Ids and times are partly the client's own."""
    return [(message["role"], [_part(part) for part in message["parts"]]) for message in messages]


def _part(part):
    if part["type"] == "subagent":
        return {**part["subagent"], "messages": shown(part["subagent"]["messages"])}
    return part


def turn(prompt, answer):
    return [("user", prompt), ("assistant", answer)]


class Client:
    """Calls the commands of a script in tests/tools."""

    def __init__(self, process):
        self.process = process

    def __call__(self, *command):
        self.process.stdin.write(json.dumps(command).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, "the client has died"
        return json.loads(line)

    def when(self, condition):
        return until(lambda: condition(state := self("state")) and state)

    def has_read(self, text):
        state = self.when(lambda state: text_of(state["events"]).endswith(text) or not state["busy"])
        assert state["busy"] and not state["errors"], state
        return state

    def idle(self):
        return self.when(lambda state: not state["busy"])

    def finished(self):
        state = self.idle()
        assert not state["errors"], state["errors"]
        return state

    def answer(self, **replies):
        self("answer", replies)
        return self.finished()

    def ask(self, *args):
        self("send", *args)
        return self.finished()
