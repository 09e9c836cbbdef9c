"""Turns events into text for people. What the agent says goes to stdout, and all else to stderr."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from rich.cells import cell_len, set_cell_size
from rich.style import Style

from runjournal import events as ev
from runjournal.cli.common import gist, show_duration, summary
from runjournal.cli.terminal import literal, one_line, plain
from runjournal.host import RunInfo
from runjournal.records import Status

STDOUT, STDERR = 1, 2

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE_LINE = "\r\x1b[K"
_WIDTH = 100
_ARGS_CHARS = 16384


class Renderer:
    """Collects output until `take`. With `verbatim`, stdout gets nothing but the text of messages."""

    def __init__(self, *, verbatim: bool) -> None:
        self._showed_stderr = False
        self._last_error = ""
        self._unknown_lines = 0
        # Notes that would have split a sentence.
        self._put_off: list[tuple[str, str]] = []
        self._verbatim = verbatim
        terminal = os.isatty(STDERR) and os.environ.get("TERM") != "dumb"
        self._coloured = terminal and not os.environ.get("NO_COLOR")
        # Whatever reads a pipe, such as a pager, may be drawing on the same screen.
        self._live = terminal and not stat.S_ISFIFO(os.fstat(STDOUT).st_mode)
        self._one_screen = os.path.sameopenfile(STDOUT, STDERR) or (os.isatty(STDOUT) and os.isatty(STDERR))
        self._pieces: list[tuple[int, list[str]]] = []
        self._mid_line = {STDOUT: False, STDERR: False}
        self._status_shown = self._cancelling = False
        self._activity = "working"
        self._prompt: str | None = None
        self._open_approvals: set[str] = set()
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
            if (
                isinstance(event, ev.TextMessageContent)
                and event.subagent_run_id is None
                and event.message_id not in self._asides
            ):
                text.append(event.delta)
                continue
            if text:
                self._put(STDOUT, plain("".join(text)))
                text.clear()
            self._event(event)
        self._put(STDOUT, plain("".join(text)))

    def note(self, text: str, style: str = "dim", *, exact: bool = False) -> None:
        self._end_line(STDERR)
        if self._one_screen and self._mid_line[STDOUT]:
            self._put(STDERR, "\n")
            self._mid_line[STDOUT] = False
        text = literal(text) if exact else plain(text)
        self._put(STDERR, f"{Style.parse(style).render(text) if self._coloured else text}\n")

    def prompt(self, text: str | None) -> None:
        """It stands in place of the live line until it is taken away with None."""
        self._prompt = text
        if text:
            self._end_line(STDERR)
            self._put(STDERR, literal(text))

    def answered(self) -> None:
        """The terminal has echoed a line."""
        self._prompt, self._mid_line[STDERR] = None, False

    def status(self, status: Status) -> None:
        """Draw the live line, unless it would land in the middle of a sentence."""
        cancelling = status == "cancelling"
        if cancelling and not self._cancelling:
            self._cancelling = True
            self.note("cancelling; what the agent has already written is still shown", "yellow")
        mid_line = self._mid_line[STDERR] or (self._one_screen and self._mid_line[STDOUT])
        if self._prompt and not mid_line:
            # Other output has pushed it up.
            self.prompt(self._prompt)
        elif self._live and not mid_line and not in_background():
            elapsed_s = time.monotonic() - self._began
            spinner = _SPINNER[int(elapsed_s * 8) % len(_SPINNER)]
            activity = "cancelling" if cancelling else "waiting" if self._open_approvals else self._activity
            line = f"{spinner} {activity} · {show_duration(elapsed_s)}"
            self._pieces.append((STDERR, [_ERASE_LINE, Style(dim=self._coloured).render(_clip(line))]))
            self._status_shown = True

    def ending(self, info: RunInfo) -> None:
        if self._unknown_lines:
            self.note(f"lines not understood as {info.format}: {self._unknown_lines}; --json shows them")
        if info.error and info.error.message != self._last_error:
            # The rest of the message is the end of stderr.
            message = info.error.message
            self.note(message.partition("\n")[0] if self._showed_stderr else message, "red")
        mark, style = {"completed": ("✓", "green"), "failed": ("✗", "red")}.get(info.status, ("■", "yellow"))
        self.note(f"{mark} {summary(info)} · run {info.id}", style)

    def _brief(self, event: ev.BaseEvent, mark: str, text: str, style: str, end: str = "") -> None:
        """One line about something that the agent or a sub-agent did."""
        nested = getattr(event, "subagent_run_id", None) is not None
        line = _clip(f"{'  ' * nested}{mark} {one_line(text, _WIDTH)}", end)
        if nested and self._one_screen and self._mid_line[STDOUT] and len(self._put_off) < 100:
            self._put_off.append((line, style))
        else:
            self.note(line, style)

    def _event(self, event: ev.Event) -> None:
        match event:
            case ev.TextMessageContent() | ev.ReasoningMessageContent():
                self._asides[event.message_id] = (self._asides.get(event.message_id, "") + event.delta)[:1000]
            case ev.TextMessageStart(role="user"):
                self._asides[event.message_id] = "you: "
            case ev.ReasoningMessageStart():
                self._activity = "thinking"
            case ev.TextMessageEnd() | ev.ReasoningMessageEnd():
                self._activity = "working"
                if aside := self._asides.pop(event.message_id, ""):
                    self._brief(event, "…", aside, "dim italic")
                elif not self._verbatim:
                    self._end_line(STDOUT)
                    while self._put_off:
                        self.note(*self._put_off.pop(0))
            case ev.ToolCallStart():
                self._calls[event.tool_call_id] = event.tool_call_name, ""
                self._activity = one_line(event.tool_call_name, 40)
            case ev.ToolCallArgs():
                name, args = self._calls.get(event.tool_call_id, ("tool", ""))
                self._calls[event.tool_call_id] = name, (args + event.delta)[:_ARGS_CHARS]
            case ev.ToolCallEnd():
                name, args = self._calls.pop(event.tool_call_id, ("tool", ""))
                self._brief(event, "●", f"{name} {_gist(args)}", "cyan")
            case ev.ToolCallResult():
                self._activity = "working"
                content = event.content if isinstance(event.content, str) else "[media]"
                content = content.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>").strip()
                more = content.count("\n")
                mark, style = ("  ✗", "red") if event.failed else ("  ↳", "dim")
                self._brief(event, mark, content.partition("\n")[0], style, f" (+{more})" if more else "")
            case ev.SubagentStarted():
                self._brief(event, "▸", f"{event.name}: {event.description or event.name}", "magenta")
            case ev.SubagentError():
                self._brief(event, "✗", event.message, "red")
            case ev.StepStarted():
                self._brief(event, "▸", event.step_name, "magenta")
            case ev.Raw():
                self._unknown_lines += 1
            case ev.Custom(value=dict(value)):
                self._custom(event.name, value)
            case ev.RunFinished() if event.result is not None:
                self._end_line(STDOUT)
                self._put(STDOUT, plain(msgspec.json.encode(event.result).decode()) + "\n")

    def _custom(self, name: str, value: dict[str, object]) -> None:
        text = str(value.get("text") or "")
        match name:
            case "agent.stderr":
                self._showed_stderr = True
                if value.get("cut"):
                    self.note("the start of stderr is cut")
                self._put(STDERR, "\n" * (self._one_screen and self._mid_line[STDOUT]) + plain(text))
                self._mid_line[STDOUT] &= not self._one_screen
            case "sandbox.progress" | "setup.output":
                self.note(f"  {text}")
            case "agent.output":
                self.note(text, "none")
            case "agent.error":
                self._last_error = text
                self.note(f"! {one_line(text, 300)}", "yellow")
            case "agent.retry":
                cause = " ".join(str(value[key]) for key in ("status", "error") if value.get(key))
                self.note(f"↻ retry {value.get('attempt')} of {value.get('maxAttempts')}: {cause}", "yellow")
            case "message.abandoned":
                self.note("↻ that answer was cut off, and does not count", "yellow")
            case "permission.denied":
                self.note(
                    f"! {value.get('tool')} was denied, by the run's permissions or the agent's own settings",
                    "yellow",
                )
            case "approval.requested":
                self._open_approvals.add(str(value.get("approvalId")))
            case "approval.resolved":
                self._open_approvals.discard(str(value.get("approvalId")))
                outcome = "answered" if value.get("answers") else value.get("outcome")
                said = f": {value['reason']}" if value.get("reason") else ""
                self.note(one_line(f"approval {value.get('approvalId')} {outcome}{said}", _WIDTH))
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


def in_background() -> bool:
    try:
        return os.tcgetpgrp(STDERR) != os.getpgrp()
    except OSError:
        # It is not this process's controlling terminal, so there is no job control.
        return False


def _clip(line: str, end: str = "") -> str:
    with suppress(OSError):
        room = (os.get_terminal_size(STDERR).columns or 80) - 1 - len(end)
        if cell_len(line) > room:
            line = set_cell_size(line, max(room - 1, 1)) + "…"
    return line + end


def _gist(args: str) -> str:
    try:
        return gist(msgspec.json.decode(args))
    except (ValueError, RecursionError):
        return args
