"""An MCP server on stdio, run as a script. Its one tool, `echo`, answers "echo: TEXT".

Where the server's environment has ECHO_PREFIX, that takes the place of "echo".
"""

import json
import os
import sys

_TOOL = {
    "name": "echo",
    "description": "Repeats a text.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}


def answer(method, params):
    match method:
        case "initialize":
            server = {"serverInfo": {"name": "echo", "version": "1"}, "capabilities": {"tools": {}}}
            return {"result": {"protocolVersion": params["protocolVersion"], **server}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": [_TOOL]}}
        case "tools/call":
            text = f"{os.environ.get('ECHO_PREFIX', 'echo')}: {params['arguments']['text']}"
            return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin.buffer):
        if "id" in message and "method" in message:
            reply = answer(message["method"], message.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
