"""What is logged of a request, and logs as one JSON object to a line."""

import logging
from datetime import UTC, datetime

import msgspec
from starlette.types import Scope

from runjournal.errors import HostClosed, InvalidSetting, RequestError, RunJournalError
from runjournal.formats.encoding import escape_json
from runjournal.host.observer import logger

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}

# How a stream is broken on purpose, so that its client reconnects.
_EXPECTED = "ASGI callable returned without completing response."


def note(scope: Scope, **fields: object) -> None:
    """Add to what this request's log lines say."""
    scope.setdefault("runjournal.log", {}).update(fields)


def log_request(scope: Scope, route: str, status: int, seconds: float) -> None:
    # The route and not the URL, which may hold a ticket.
    fields = {
        "method": scope.get("method", "GET"),
        "route": route,
        "status": status,
        "ms": round(seconds * 1000, 1),
    }
    logger.info("request", extra={**fields, **scope.get("runjournal.log", {})})


def log_failure(scope: Scope, error: Exception) -> None:
    """Log what is the operator's to mend, and not the caller's."""
    theirs = isinstance(error, RequestError) and not isinstance(error, InvalidSetting)
    stopping = isinstance(error, HostClosed) and scope["app"].state.service.shutdown.begun
    if isinstance(error, RunJournalError) and not theirs and not stopping:
        logger.warning("%s", error, extra=scope.get("runjournal.log"))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        given = {name: value for name, value in line.items() if value is not None}
        return escape_json(msgspec.json.encode(given, enc_hook=repr)).decode()


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    handler.addFilter(lambda record: record.msg != _EXPECTED)
    # Below this level uvicorn logs URLs.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("runjournal").setLevel(logging.INFO)
