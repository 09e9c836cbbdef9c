"""The host's tools as an MCP server, for protocols that carry MCP messages inside their own."""

from typing import Any

import msgspec
from msgspec import Struct

from runjournal.talk import ToolSpec

SERVER = "host"


class McpParams(Struct, rename="camel"):
    protocol_version: str = "2025-06-18"
    name: str = ""
    arguments: Any = None


class McpMessage(Struct):
    method: str = ""
    id: int | str | None = None
    params: McpParams = msgspec.field(default_factory=McpParams)


def tool_list(tools: list[ToolSpec]) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.schema} for tool in tools
    ]


def response(message: McpMessage, tools: list[ToolSpec]) -> dict[str, Any]:
    """To anything but `tools/call`. The message is sealed."""
    result: dict[str, Any] = {}
    if message.method == "initialize":
        result = {"protocolVersion": message.params.protocol_version, "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": SERVER, "version": "1"}
    elif message.method == "tools/list":
        result = {"tools": tool_list(tools)}
    elif message.id is not None and message.method != "ping":
        return {"jsonrpc": "2.0", "id": message.id, "error": {"code": -32601, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message.id or 0, "result": result}


def call_response(message_id: object, text: str, *, failed: bool) -> dict[str, Any]:
    result = {"content": [{"type": "text", "text": text}], "isError": failed}
    return {"jsonrpc": "2.0", "id": message_id, "result": result}
