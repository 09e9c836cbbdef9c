"""The scripted model, as Anthropic's streaming Messages API."""

import json

from tests.real_agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call, Model, Pause, Say, Think


class AnthropicModel(Model):
    def turns(self, path, body):
        if path != "/v1/messages" or not body.get("stream"):
            return None
        return [(message["role"], _texts(message["content"])) for message in body["messages"]]

    def events(self, body, reply, number):
        message = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [],
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
        }
        yield _event("message_start", message=message)
        for index, block in enumerate(reply):
            start, deltas = _block(block)
            yield _event("content_block_start", index=index, content_block=start)
            for delta in deltas:
                paused = isinstance(delta, Pause)
                yield delta if paused else _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)
        reason = "tool_use" if any(isinstance(block, Call) for block in reply) else "end_turn"
        yield _event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": OUTPUT_TOKENS})
        yield _event("message_stop")

    def error(self, refusal):
        kind = "authentication_error" if refusal.status == 401 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": refusal.message}}

    def aside(self, body, turns):
        # OpenCode's.
        if any(text.startswith("You are a title generator") for text in _texts(body.get("system", ""))):
            return [Say("A title")]
        return None


def _texts(content):
    return [content] if isinstance(content, str) else [b["text"] for b in content if b["type"] == "text"]


def _event(name, **fields):
    return name, {"type": name, **fields}


def _block(block):
    """A block's opening, and its deltas."""
    if isinstance(block, Call):
        arguments = json.dumps(block.arguments)
        halves = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
        start = {"type": "tool_use", "id": block.id, "name": block.tool, "input": {}}
        return start, [{"type": "input_json_delta", "partial_json": half} for half in halves]
    kind = "thinking" if isinstance(block, Think) else "text"
    deltas = [p if isinstance(p, Pause) else {"type": f"{kind}_delta", kind: p} for p in block.parts]
    if kind == "thinking":
        deltas.append({"type": "signature_delta", "signature": "c2lnbmF0dXJl"})
    return {"type": kind, kind: ""}, deltas
