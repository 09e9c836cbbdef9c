"""Keeps an AG-UI stream valid and free of secrets, whatever a translator asks of it."""

from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct

from runjournal import events as ev
from runjournal.formats.masking import Held, Masker
from runjournal.limits import ID_BYTES, OPEN_ITEMS

Kind = Literal["text", "reasoning", "span", "tool", "step", "subagent"]

_DELTAS: dict[Kind, type[ev.TextMessageContent | ev.ReasoningMessageContent | ev.ToolCallArgs]] = {
    "text": ev.TextMessageContent,
    "reasoning": ev.ReasoningMessageContent,
    "tool": ev.ToolCallArgs,
}
_ENDS: dict[
    Kind,
    type[ev.TextMessageEnd | ev.ReasoningMessageEnd | ev.ReasoningEnd | ev.ToolCallEnd | ev.StepFinished],
] = {
    "text": ev.TextMessageEnd,
    "reasoning": ev.ReasoningMessageEnd,
    "span": ev.ReasoningEnd,
    "tool": ev.ToolCallEnd,
    "step": ev.StepFinished,
}


class Item(Struct, omit_defaults=True):
    """Something open. `key` is the translator's name for it, and `id` the one in the events."""

    kind: Kind
    key: str
    id: str
    owner: str | None = None
    held: Held | None = None
    # A tool call whose arguments are complete stays open until its result.
    closed: bool = False


class StreamState(Struct):
    minted: int = 0
    open: dict[str, Item] = {}


class Stream:
    """Appends to `events`. Every `owner` is the id of an open sub-agent, or None for the agent itself."""

    def __init__(self, run_id: str, state: StreamState, masker: Masker) -> None:
        self.events: list[ev.Event] = []
        self.masker = masker
        self._run_id = run_id
        self._state = state
        self._open = state.open

    def mint(self) -> str:
        self._state.minted += 1
        return f"{self._run_id}-{self._state.minted - 1}"

    def name(self, name: str) -> str:
        """An agent's own id or label, made fit to keep in the state."""
        name = self.masker.text(name)
        return name if len(name) <= ID_BYTES else f"{name[:64]}-{sha256(name.encode()).hexdigest()[:16]}"

    def find(self, kind: Kind, key: str) -> Item | None:
        return self._open.get(f"{kind} {key}") or self._open.get(f"{kind} {self.name(key)}")

    def owner(self, key: str | None) -> str | None:
        subagent = self.find("subagent", key) if key is not None else None
        return subagent.id if subagent else None

    def call_id(self, key: str) -> str:
        call = self.find("tool", key)
        return call.id if call else self.name(key)

    def open_text(
        self, key: str, owner: str | None = None, role: ev.Role | None = None, name: str | None = None
    ) -> Item:
        item = self._add("text", key, self.mint(), owner)
        name = self.masker.value(name)
        self.events.append(ev.TextMessageStart(item.id, role or "assistant", name, subagent_run_id=owner))
        return item

    def open_span(self, key: str, owner: str | None = None) -> Item:
        item = self._add("span", key, self.mint(), owner)
        self.events.append(ev.ReasoningStart(item.id, subagent_run_id=owner))
        return item

    def open_reasoning(self, key: str, owner: str | None = None) -> Item:
        span = self.find("span", key)
        item = self._add("reasoning", key, span.id if span and span.owner == owner else self.mint(), owner)
        self.events.append(ev.ReasoningMessageStart(item.id, "reasoning", subagent_run_id=owner))
        return item

    def open_message(self, kind: Kind, key: str, owner: str | None = None) -> Item:
        """Text, or reasoning in a span of its own."""
        if kind == "text":
            return self.open_text(key, owner)
        self.open_span(key, owner)
        return self.open_reasoning(key, owner)

    def open_tool(self, key: str, name: str, owner: str | None = None, parent_id: str | None = None) -> Item:
        # Clients refuse one call id under two owners, and a model may number each conversation's calls anew.
        item = self._add("tool", key, f"{owner}-{self.name(key)}" if owner else self.name(key), owner)
        self.events.append(ev.ToolCallStart(item.id, self.name(name), parent_id, subagent_run_id=owner))
        return item

    def open_step(self, key: str, name: str, owner: str | None = None) -> Item:
        item = self._add("step", key, self.name(name), owner)
        self.events.append(ev.StepStarted(item.id, subagent_run_id=owner))
        return item

    def open_subagent(
        self, key: str, name: str, description: str | None, owner: str | None, tool_call_id: str | None
    ) -> Item:
        item = self._add("subagent", key, self.mint(), owner)
        description, tool_call_id = (
            self.masker.value(description),
            tool_call_id and self.call_id(tool_call_id),
        )
        self.events.append(ev.SubagentStarted(item.id, self.name(name), description, owner, tool_call_id))
        return item

    def write(self, item: Item, text: str) -> None:
        if self.masker.active:
            text, item.held = self.masker.feed(item.held, text)
        if text:
            self.events.append(_DELTAS[item.kind](item.id, text, subagent_run_id=item.owner))

    def close(self, item: Item) -> None:
        """End a message, span or step, or the arguments of a tool call."""
        if item.closed:
            return
        item.closed = True
        if rest := self.masker.flush(item.held):
            self.events.append(_DELTAS[item.kind](item.id, rest, subagent_run_id=item.owner))
        item.held = None
        self.events.append(_ENDS[item.kind](item.id, subagent_run_id=item.owner))
        if item.kind != "tool":
            self._forget(item)

    def close_key(self, kind: Kind, key: str) -> None:
        """Close it if it is open, and with reasoning its span."""
        kinds: tuple[Kind, ...] = ("reasoning", "span") if kind == "reasoning" else (kind,)
        for part in kinds:
            if item := self.find(part, key):
                self.close(item)

    def close_messages(self, owner: str | None) -> list[Item]:
        """End all the open text and reasoning of one owner."""
        found = [i for i in self._open.values() if i.owner == owner and i.kind in ("text", "reasoning")]
        for item in found:
            self.close_key(item.kind, item.key)
        return found

    def abandon_messages(self, owner: str | None) -> None:
        for item in self.close_messages(owner):
            self.events.append(ev.Custom("message.abandoned", {"messageId": item.id}))

    def whole_message(self, kind: Kind, text: str, owner: str | None = None) -> None:
        if text and kind == "text":
            # It is never open, so it needs no item.
            message_id = self.mint()
            self.events += (
                ev.TextMessageStart(message_id, "assistant", subagent_run_id=owner),
                ev.TextMessageContent(message_id, self.masker.text(text), subagent_run_id=owner),
                ev.TextMessageEnd(message_id, subagent_run_id=owner),
            )
        elif text:
            self.write(self.open_message(kind, "", owner), text)
            self.close_key(kind, "")

    def whole_call(self, key: str, name: str, arguments: str, owner: str | None = None) -> None:
        call = self.open_tool(key, name, owner)
        self.write(call, arguments)
        self.close(call)

    def result(
        self, key: str, content: str | list[ev.Part], *, failed: bool = False, owner: str | None = None
    ) -> None:
        if call := self.find("tool", key):
            self.close(call)
            self._forget(call)
        self.events.append(
            ev.ToolCallResult(
                self.mint(),
                call.id if call else self.name(key),
                self.masker.value(content),
                "tool",
                subagent_run_id=call.owner if call else owner,
                metadata=ev.FAILED_TOOL if failed else None,
            )
        )

    def close_subagent(self, item: Item, *, error: str | None = None, result: Any = None) -> None:
        result = self.masker.value(result)
        self._forget(item)
        # Sub-agents of its own may work on in the background.
        for inner in [i for i in self._open.values() if i.owner == item.id and i.kind != "subagent"][::-1]:
            self._end(inner, "The sub-agent ended first.")
        if error is None:
            self.events.append(ev.SubagentFinished(item.id, result))
        else:
            self.events.append(ev.SubagentError(item.id, self.masker.text(error)))

    def finish_subagents(self) -> None:
        for item in [item for item in self._open.values() if item.kind == "subagent"][::-1]:
            self.close_messages(item.id)
            self.close_subagent(item)

    def close_all(self, why: str) -> None:
        while self._open:
            self._end(next(reversed(self._open.values())), why)

    def custom(self, name: str, /, owner: str | None = None, **fields: Any) -> None:
        value = {key: self.masker.value(field) for key, field in fields.items()}
        self.events.append(ev.Custom(name, value, subagent_run_id=owner))

    def _add(self, kind: Kind, key: str, item_id: str, owner: str | None) -> Item:
        if earlier := self.find(kind, key):
            self._end(earlier, "Another call took its id.")
        # The state must not grow with the run, even where an agent closes nothing.
        if len(self._open) >= OPEN_ITEMS:
            oldest = min(
                (i for i in self._open.values() if i.id != owner), key=lambda i: i.kind == "subagent"
            )
            self._end(oldest, f"More than {OPEN_ITEMS} items were open at once.")
        item = Item(kind, self.name(key), item_id, owner)
        self._open[f"{kind} {item.key}"] = item
        return item

    def _end(self, item: Item, why: str) -> None:
        if item.kind == "tool":
            self.result(item.key, f"No result. {why}", failed=True)
        elif item.kind == "subagent":
            self.close_subagent(item, error=why)
        else:
            self.close(item)

    def _forget(self, item: Item) -> None:
        del self._open[f"{item.kind} {item.key}"]
