"""The scripted model, as Google's streaming Gemini API."""

from tests.real_agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call, Model, Pause, Think

_USAGE = {
    "promptTokenCount": INPUT_TOKENS,
    "candidatesTokenCount": OUTPUT_TOKENS,
    "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
}


class GeminiModel(Model):
    def turns(self, path, body):
        if not path.endswith(":streamGenerateContent"):
            return None
        # This API names the model in the path. Tests find it where the others have it.
        body["model"] = path.rpartition("/")[2].partition(":")[0]
        return [
            ("assistant" if content["role"] == "model" else "user", _texts(content["parts"]))
            for content in body["contents"]
        ]

    def events(self, body, reply, number):
        response = {"responseId": f"resp_{number}", "modelVersion": body["model"]}
        for part in (part for block in reply for part in _parts(block)):
            yield part if isinstance(part, Pause) else (None, {**response, "candidates": [_candidate(part)]})
        last = {**_candidate({"text": ""}), "finishReason": "STOP"}
        yield None, {**response, "candidates": [last], "usageMetadata": _USAGE}

    def error(self, refusal):
        status = "UNAUTHENTICATED" if refusal.status == 401 else "INVALID_ARGUMENT"
        return {"error": {"code": refusal.status, "status": status, "message": refusal.message}}


def _texts(parts):
    return [part["text"] for part in parts if part.get("text") and not part.get("thought")]


def _candidate(part):
    return {"index": 0, "content": {"role": "model", "parts": [part]}}


def _parts(block):
    if isinstance(block, Call):
        return [{"functionCall": {"id": block.id, "name": block.tool, "args": block.arguments}}]
    thought = {"thought": True} if isinstance(block, Think) else {}
    return [part if isinstance(part, Pause) else {"text": part, **thought} for part in block.parts]
