"""Serves a host's runs over HTTP: SSE, NDJSON and WebSocket."""

from runjournal.server.access import bearer_token
from runjournal.server.app import create_app

__all__ = ["bearer_token", "create_app"]
