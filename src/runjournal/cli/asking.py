"""Puts a watched run's approvals to the person at the terminal."""

import asyncio
import difflib
import os
import re
import termios
import textwrap
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import msgspec

from runjournal.cli.common import command_line
from runjournal.cli.render import STDERR, Renderer, in_background
from runjournal.cli.session import Session
from runjournal.errors import RequestError
from runjournal.host import Run
from runjournal.talk import Approval, Question

_LOOK_S = 0.2


def how_to_answer(approval: Approval, run: Run, store: str | None) -> str:
    answers = ["--answer", "TEXT"] * len(approval.questions)
    return f"  answer with: {command_line('approve', run, store, *answers, then=[approval.id])} (or deny)"


def describe(approval: Approval) -> list[str]:
    """All of it, since what a person does not see they cannot approve."""
    lines = []
    for question in approval.questions:
        lines += _question(question)
    if not approval.questions:
        lines = "\n".join(_fields(approval.input)).split("\n")
    asks = "has a question" if approval.questions else f"asks to use {approval.tool}"
    reason = f" ({approval.reason})" if approval.reason else ""
    return [f"approval {approval.id}: the agent {asks}{reason}", *(f"  {line}" for line in lines)]


def _question(question: Question) -> list[str]:
    options = [f"{o.label}: {o.description}" if o.description else o.label for o in question.options]
    return [
        question.text + " (one or more, such as 1,2)" * question.multiple,
        *(f"  {number}. {option}" for number, option in enumerate(options, 1)),
    ]


def _fields(value: object) -> Iterator[str]:
    """Text stays as it was written, and a file's old and new text become a diff."""
    match value:
        case {"newText": str(new), **rest} if isinstance(old := rest.pop("oldText", None) or "", str):
            yield from _fields(rest)
            yield from list(difflib.unified_diff(old.split("\n"), new.split("\n"), lineterm=""))[2:]
        case dict():
            for name, field in value.items():
                text = "\n".join(_fields(field))
                yield f"{name}:\n{textwrap.indent(text, '    ')}" if "\n" in text else f"{name}: {text}"
        case [dict(), *_]:
            for item in value:
                yield from _fields(item)
        case _:
            yield value if isinstance(value, str) else msgspec.json.encode(value).decode()


class Asker:
    """`caught_up` waits until all that the run has stored is on the screen."""

    def __init__(
        self, session: Session, run: Run, renderer: Renderer, caught_up: Callable[[], Awaitable[None]]
    ) -> None:
        self._session, self._run, self._renderer, self._caught_up = session, run, renderer, caught_up
        self._terminal: int | None = None

    async def serve(self) -> None:
        told: set[str] = set()
        # Not stdin, which may have carried the prompt.
        with suppress(OSError):
            self._terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK) if os.isatty(STDERR) else None
        try:
            while approvals := await self._run.waiting():
                await self._caught_up()
                if self._terminal is not None and not in_background():
                    await self._ask_until_settled(approvals[0])
                    continue
                for approval in (approval for approval in approvals if approval.id not in told):
                    how = how_to_answer(approval, self._run, self._session.store)
                    await self._say(*describe(approval), how)
                told = {approval.id for approval in approvals}
                await asyncio.sleep(_LOOK_S)
        finally:
            self._close()

    async def _ask_until_settled(self, approval: Approval) -> None:
        """Someone else may answer first."""
        asking = asyncio.create_task(self._ask(approval))
        try:
            while not (await asyncio.wait([asking], timeout=_LOOK_S))[0]:
                if approval not in await self._run.approvals():
                    return
            asking.result()
        except RequestError as error:
            await self._say(str(error))
        except (EOFError, OSError, termios.error):
            self._close()
        finally:
            self._renderer.prompt(None)
            asking.cancel()
            await asyncio.wait([asking])

    async def _ask(self, approval: Approval) -> None:
        await self._say(*describe(approval))
        answers = []
        for question in approval.questions:
            which = f"{question.text} " if len(approval.questions) > 1 else ""
            answers.append(chosen(question, await self._read(f"{which}A number or your own words: ")))
        typed = "y" if answers else ""
        # "yes please" is no denial, and "yes, but…" is no plain yes.
        while not typed or re.match(r"(?i)(y|yes)\W+\w|(ok|okay|sure|yeah|yep)\b", typed):
            typed = await self._read("Allow? [y]es, [n]o, or say what to do instead: ")
        if typed.lower().rstrip(".!") in ("y", "yes"):
            await self._run.approve(approval, answers=answers)
        else:
            await self._run.deny(approval, reason="" if typed.lower() in ("n", "no") else typed)

    async def _read(self, prompt: str) -> str:
        assert self._terminal is not None
        loop, terminal, line = asyncio.get_running_loop(), self._terminal, b""
        # What was typed before the question showed is no answer to it.
        termios.tcflush(terminal, termios.TCIFLUSH)
        while not line.strip():
            self._renderer.prompt(prompt)
            await self._session.write(self._renderer.take())
            readable = asyncio.Event()
            loop.add_reader(terminal, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(terminal)
            if not (line := os.read(terminal, 4096)):
                raise EOFError
            self._renderer.answered()
        return line.decode(errors="replace").strip()

    async def _say(self, *lines: str) -> None:
        for line in lines:
            self._renderer.note(line, "yellow", exact=True)
        await self._session.write(self._renderer.take())

    def _close(self) -> None:
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None


def chosen(question: Question, typed: str) -> str:
    labels = {str(number): option.label for number, option in enumerate(question.options, 1)}
    numbers = typed.replace(",", " ").split() if question.multiple else [typed]
    return ", ".join(labels[n] for n in numbers) if numbers and set(numbers) <= labels.keys() else typed
