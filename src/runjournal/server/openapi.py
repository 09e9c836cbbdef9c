"""The OpenAPI document of the routes."""

import re
from importlib.metadata import version
from typing import Any

import msgspec

from runjournal.server.routes import JSON, Operation
from runjournal.server.wire import ErrorBody


def document(operations: list[Operation], prefix: str) -> dict[str, Any]:
    shapes = [ErrorBody, *(shape for op in operations for shape in (op.body, *op.answers.values()) if shape)]
    refs, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(shapes, refs, strict=True))

    def content(answers: dict[str, type | None]) -> dict[str, Any]:
        return {
            "content": {
                media: {"schema": schemas[shape]} if shape else {} for media, shape in answers.items()
            }
        }

    paths: dict[str, dict[str, Any]] = {}
    for op in operations:
        parameters: list[Any] = [
            {"name": name, "in": "query", "schema": schema} for name, schema in op.query.items()
        ]
        for name in re.findall(r"{(\w+)}", op.path):
            parameters.append({"name": name, "in": "path", "required": True, "schema": {"type": "string"}})
        if op.resumes:
            parameters.append({"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"}})
        paths.setdefault(op.path, {})[op.method.lower()] = {
            "operationId": "_".join([op.method.lower(), *re.findall(r"\w+", op.path)]),
            "summary": getattr(op.handler, "func", op.handler).__doc__,
            "parameters": parameters,
            **({"requestBody": {"required": True, **content({JSON: op.body})}} if op.body else {}),
            **({"security": []} if op.access == "anyone" else {}),
            "responses": {
                "2XX": {"description": "Success.", **content(op.answers)},
                "4XX": {"description": "Refused, and nothing has changed.", **content({JSON: ErrorBody})},
                "503": {"description": "Try again after Retry-After.", **content({JSON: ErrorBody})},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "runjournal",
            "version": version("runjournal"),
            "description": "Durable agent runs as AG-UI events. `/chat/ws` is `/chat` over a WebSocket.",
        },
        "servers": [{"url": prefix or "/"}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }
