"""Turns events into text for people. What the agent says goes to stdout, and all else to stderr."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from rich.cells import set_cell_size
from rich.style import Style

from runjournal import events as ev
from runjournal.cli.common import show_duration
from runjournal.cli.terminal import one_line, plain

STDOUT, STDERR = 1, 2

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE_LINE = "\r\x1b[K"
_WIDTH = 100
_ARGS_CHARS = 16384
# The argument that says most about a call, by the names that agents' tools use.
_TELLING_ARGS = ("command", "file_path", "path", "pattern", "url", "query", "description")


class Renderer:
    """Collects output until `take`. With `verbatim`, stdout gets nothing but the text of messages."""

    def __init__(self, *, verbatim: bool) -> None:
        self.showed_stderr = False
        self._verbatim = verbatim
        self._live = os.isatty(STDERR) and os.environ.get("TERM") != "dumb"
        self._coloured = self._live and not os.environ.get("NO_COLOR")
        self._one_screen = os.path.sameopenfile(STDOUT, STDERR) or (os.isatty(STDOUT) and os.isatty(STDERR))
        self._pieces: list[tuple[int, list[str]]] = []
        self._mid_line = {STDOUT: False, STDERR: False}
        self._status_shown = False
        self._activity = "working"
        self._began = time.monotonic()
        self._calls: dict[str, tuple[str, str]] = {}
        # Reasoning and sub-agents' text, shown as one line when it ends.
        self._asides: dict[str, str] = {}

    def take(self) -> list[tuple[int, bytes]]:
        pieces, self._pieces = self._pieces, []
        return [(fd, "".join(texts).encode()) for fd, texts in pieces]

    def events(self, events: Iterable[ev.Event]) -> None:
        text: list[str] = []
        for event in events:
            if isinstance(event, ev.TextMessageContent) and event.subagent_run_id is None:
                text.append(event.delta)
                continue
            if text:
                self._put(STDOUT, plain("".join(text)))
                text.clear()
            self._event(event)
        self._put(STDOUT, plain("".join(text)))

    def note(self, text: str, style: str = "dim") -> None:
        self._end_line(STDERR)
        if self._one_screen and self._mid_line[STDOUT]:
            self._put(STDERR, "\n")
            self._mid_line[STDOUT] = False
        text = plain(text)
        self._put(STDERR, f"{Style.parse(style).render(text) if self._coloured else text}\n")

    def status(self, activity: str | None = None) -> None:
        """Draw the live line, unless it would land in the middle of a sentence."""
        self._activity = activity or self._activity
        if self._live and not self._mid_line[STDERR] and not (self._one_screen and self._mid_line[STDOUT]):
            elapsed_s = time.monotonic() - self._began
            spinner = _SPINNER[int(elapsed_s * 8) % len(_SPINNER)]
            line = f"{spinner} {self._activity} · {show_duration(elapsed_s)}"
            with suppress(OSError):
                line = set_cell_size(line, (os.get_terminal_size(STDERR).columns or 80) - 1).rstrip()
            self._pieces.append((STDERR, [_ERASE_LINE, Style(dim=self._coloured).render(line)]))
            self._status_shown = True

    def _event(self, event: ev.Event) -> None:
        indent = "  " if isinstance(event, ev.OwnedEvent) and event.subagent_run_id else ""
        match event:
            case ev.TextMessageContent() | ev.ReasoningMessageContent():
                self._asides[event.message_id] = (self._asides.get(event.message_id, "") + event.delta)[:1000]
            case ev.ReasoningMessageStart():
                self._activity = "thinking"
            case ev.TextMessageEnd() | ev.ReasoningMessageEnd():
                self._activity = "working"
                if aside := self._asides.pop(event.message_id, ""):
                    self.note(f"{indent}… {one_line(aside, _WIDTH)}", "dim italic")
                elif not self._verbatim:
                    self._end_line(STDOUT)
            case ev.ToolCallStart():
                self._calls[event.tool_call_id] = event.tool_call_name, ""
                self._activity = one_line(event.tool_call_name, 40)
            case ev.ToolCallArgs():
                name, args = self._calls.get(event.tool_call_id, ("tool", ""))
                self._calls[event.tool_call_id] = name, (args + event.delta)[:_ARGS_CHARS]
            case ev.ToolCallEnd():
                name, args = self._calls.pop(event.tool_call_id, ("tool", ""))
                self.note(f"{indent}● {one_line(f'{name} {_gist(args)}', _WIDTH)}", "cyan")
            case ev.ToolCallResult():
                self._activity = "working"
                content = event.content.strip() if isinstance(event.content, str) else "[media]"
                more = content.count("\n")
                line = one_line(content.partition("\n")[0], _WIDTH) + (f" (+{more} lines)" if more else "")
                self.note(
                    f"{indent}  {'✗' if event.failed else '↳'} {line}", "red" if event.failed else "dim"
                )
            case ev.SubagentStarted():
                self.note(
                    f"  ▸ {one_line(f'{event.name}: {event.description or event.name}', _WIDTH)}", "magenta"
                )
            case ev.SubagentError():
                self.note(f"  ✗ {one_line(event.message, _WIDTH)}", "red")
            case ev.Custom(value=dict(value)):
                self._custom(event.name, value)
            case ev.RunFinished() if event.result is not None:
                self._end_line(STDOUT)
                self._put(STDOUT, plain(msgspec.json.encode(event.result).decode()) + "\n")

    def _custom(self, name: str, value: dict[str, object]) -> None:
        text = str(value.get("text") or "")
        match name:
            case "agent.stderr":
                self.showed_stderr = True
                self._put(STDERR, "\n" * (self._one_screen and self._mid_line[STDOUT]) + plain(text))
                self._mid_line[STDOUT] &= not self._one_screen
            case "agent.output":
                self.note(text, "none")
            case "agent.error":
                self.note(f"! {one_line(text, 300)}", "yellow")
            case "agent.retry":
                cause = " ".join(str(value[key]) for key in ("status", "error") if value.get(key))
                self.note(f"↻ retry {value.get('attempt')} of {value.get('maxAttempts')}: {cause}", "yellow")
            case "message.abandoned":
                self.note("↻ that answer was cut off, and does not count", "yellow")
            case "permission.denied":
                self.note(
                    f"! {value.get('tool')} was denied: it needs approval, and this run cannot ask for it."
                    " Use --permissions allow, or allow it in the agent's own settings.",
                    "yellow",
                )
            case "journal.skipped":
                self.note(
                    f"! skipped a line of {value.get('bytes')} bytes, which is past the limit", "yellow"
                )

    def _end_line(self, fd: int) -> None:
        if self._mid_line[fd]:
            self._put(fd, "\n")

    def _put(self, fd: int, text: str) -> None:
        if not text:
            return
        if self._status_shown:
            self._pieces.append((STDERR, [_ERASE_LINE]))
            self._status_shown = False
        if not self._pieces or self._pieces[-1][0] != fd:
            self._pieces.append((fd, []))
        self._pieces[-1][1].append(text)
        self._mid_line[fd] = not text.endswith("\n")


def _gist(args: str) -> str:
    try:
        fields = msgspec.json.decode(args, type=dict[str, object])
    except (ValueError, RecursionError):
        return args
    return next((str(fields[name]) for name in _TELLING_ARGS if name in fields), args if fields else "")
