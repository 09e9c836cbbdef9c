"""The scripted model, as OpenAI's streaming Responses API. Codex and Grok speak it."""

import json
import re
from itertools import count

from tests.real_agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call, Model, Pause, Say, Think

_USAGE = {
    "input_tokens": INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


class FreeformCall(Call):
    """A call whose input is plain text."""

    def __init__(self, id, tool, input):
        super().__init__(id, tool, input=input)


class ResponsesModel(Model):
    def turns(self, path, body):
        if path != "/v1/responses" or not body.get("stream"):
            return None
        turns = []
        for item in body["input"]:
            role, texts = _role(item), self.texts(item) if "role" in item else []
            # One reply comes back as several items.
            if role == "assistant" and turns and turns[-1][0] == role:
                turns[-1][1].extend(texts)
            else:
                turns.append((role, texts))
        return turns

    def texts(self, message):
        content = message.get("content", [])
        return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]

    def events(self, body, reply, number):
        sequence = count()
        for event in _events(body, reply, number):
            paused = isinstance(event, Pause)
            yield event if paused else (event["type"], {**event, "sequence_number": next(sequence)})

    def error(self, refusal):
        code = "invalid_api_key" if refusal.status == 401 else None
        return {"error": {"type": "invalid_request_error", "code": code, "message": refusal.message}}


class GrokModel(ResponsesModel):
    NAMES = "grok-4.6", "grok-build-0.1"
    # How Grok wraps a prompt, and a message that arrives during a turn.
    _QUERY = re.compile(r"(?:The user sent a message.*\n)?<user_query>\n((?s:.*))\n</user_query>")
    # After a turn, Grok adds one of these to the whole conversation.
    _ASIDES = (
        "<system-reminder>Write an ultra-short dashboard line",
        "<system-reminder>Generate a session title",
    )

    def page(self, path):
        if path != "/v1/models":
            return None
        # Without `api_backend`, Grok would use Chat Completions.
        return {"data": [{"id": name, "object": "model", "api_backend": "responses"} for name in self.NAMES]}

    def texts(self, message):
        return [query[1] if (query := self._QUERY.match(text)) else text for text in super().texts(message)]

    def aside(self, body, turns):
        if [tool.get("name") for tool in body.get("tools", [])] == ["session_title"]:
            return [Call("title", "session_title", session_title="A title")]
        if any(text.startswith(self._ASIDES) for text in turns[-1][1]):
            return [Say("A summary")]
        return None


def _role(item):
    if "role" in item:
        return "system" if item["role"] == "developer" else item["role"]
    return "assistant" if item["type"] in ("reasoning", "function_call", "custom_tool_call") else "user"


def _events(body, reply, number):
    response = {"id": f"resp_{number}", "object": "response", "created_at": 0, "model": body["model"]}
    yield _event("created", response={**response, "status": "in_progress", "output": []})
    output = []
    for index, block in enumerate(reply):
        opening, whole, deltas = _item(block)
        item_id = f"item_{number}_{index}"
        output.append({**opening, **whole, "id": item_id, "status": "completed"})
        opening = {**opening, "id": item_id, "status": "in_progress"}
        yield _event("output_item.added", output_index=index, item=opening)
        for delta in deltas:
            yield delta if isinstance(delta, Pause) else {**delta, "item_id": item_id, "output_index": index}
        yield _event("output_item.done", output_index=index, item=output[-1])
    yield _event("completed", response={**response, "status": "completed", "output": output, "usage": _USAGE})


def _event(name, **fields):
    return {"type": f"response.{name}", **fields}


def _item(block):
    """An item's opening, the fields that it has once whole, and the events between."""
    if isinstance(block, Call):
        namespace, _, name = block.tool.rpartition(".")
        call = {"call_id": block.id, "name": name, **({"namespace": namespace} if namespace else {})}
        if isinstance(block, FreeformCall):
            delta = _event("custom_tool_call_input.delta", delta=block.arguments["input"])
            return {"type": "custom_tool_call", **call, "input": ""}, block.arguments, [delta]
        arguments = json.dumps(block.arguments)
        halves = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
        deltas = [_event("function_call_arguments.delta", delta=half) for half in halves]
        return {"type": "function_call", **call, "arguments": ""}, {"arguments": arguments}, deltas
    text = "".join(part for part in block.parts if not isinstance(part, Pause))
    if isinstance(block, Think):
        part = {"type": "summary_text", "text": ""}
        added = _event("reasoning_summary_part.added", summary_index=0, part=part)
        deltas = _deltas(block, "reasoning_summary_text.delta", summary_index=0)
        return {"type": "reasoning", "summary": []}, {"summary": [{**part, "text": text}]}, [added, *deltas]
    whole = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
    deltas = _deltas(block, "output_text.delta", content_index=0, logprobs=[])
    return {"type": "message", "role": "assistant", "content": []}, whole, deltas


def _deltas(block, name, **fields):
    return [part if isinstance(part, Pause) else _event(name, delta=part, **fields) for part in block.parts]
