"""Kills a real host in the middle of a sentence, and checks what the next host delivers."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, json

from runjournal import events as ev
from runjournal.cli import demo_agent
from runjournal.cli.render import Renderer
from runjournal.cli.terminal import write
from runjournal.errors import RunJournalError

_KILL_AFTER = "file, "


class _Line(Struct):
    id: str
    chunk: ev.Event


def demo() -> None:
    """Watch a sample agent survive the death of its host. Needs no key and leaves nothing behind."""
    renderer = Renderer(verbatim=False)
    seen: list[_Line] = []

    def tell(text: str, style: str = "bold") -> None:
        renderer.note(text, style)
        flush()

    def flush() -> None:
        for fd, data in renderer.take():
            write(fd, data)

    def watch(host: "subprocess.Popen[bytes]") -> Iterator[ev.Event]:
        for line in host.stdout or ():
            seen.append(json.decode(line, type=_Line))
            renderer.events([seen[-1].chunk])
            flush()
            yield seen[-1].chunk

    with tempfile.TemporaryDirectory(prefix="runjournal-demo-") as home:
        try:
            agent = (sys.executable, "-I", demo_agent.__file__)
            with _cli(
                home, "exec", "--id", "demo", "--json", "--no-diff", "--format", "ag-ui", "--", *agent
            ) as first:
                tell(f"1. Host A (pid {first.pid}) starts an agent.")
                if not any(
                    isinstance(e, ev.TextMessageContent) and e.delta == _KILL_AFTER for e in watch(first)
                ):
                    raise RunJournalError("the demo's first host ended before it could be killed")
                first.kill()
            tell(f"2. kill -9 {first.pid}: host A is dead, after {len(seen)} events.", "bold red")
            before = _journal_bytes(home)
            time.sleep(1)
            tell(
                f"   With no host alive, the agent wrote {_journal_bytes(home) - before} more bytes.", "none"
            )
            with _cli(home, "attach", "demo", "--json", "--after", seen[-1].id) as second:
                tell(f"3. Host B (pid {second.pid}) takes over, after event {seen[-1].id}.")
                list(watch(second))
        finally:
            # After Ctrl-C the agent would work on, as it should, in a folder that is about to go.
            _cli(home, "cancel", "demo").communicate()
        stored = _cli(home, "attach", "demo", "--json").communicate()[0]

    text = "".join(line.chunk.delta for line in seen if isinstance(line.chunk, ev.TextMessageContent))
    whole = seen == json.Decoder(_Line).decode_lines(stored) and isinstance(seen[-1].chunk, ev.RunFinished)
    if not whole or text != demo_agent.OPENING + demo_agent.ANSWER:
        raise RunJournalError(f"the demo's transcript is not what the agent wrote: {text!r}")
    tell(
        f"✓ {len(seen)} events through two hosts, none lost or repeated. The text is the agent's own.",
        "bold green",
    )


def _cli(home: str, *args: str) -> "subprocess.Popen[bytes]":
    env = {**os.environ, "RUNJOURNAL_HOME": home, "RUNJOURNAL_STORE": "", "RUNJOURNAL_MIRROR": ""}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "runjournal", *args], stdout=subprocess.PIPE, env=env
    )


def _journal_bytes(home: str) -> int:
    return sum(journal.stat().st_size for journal in Path(home).rglob("*.ndjson"))
