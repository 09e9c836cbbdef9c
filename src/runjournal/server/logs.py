"""Logs as one JSON object to a line."""

import logging
from datetime import UTC, datetime

import msgspec

from runjournal.formats.encoding import escape_json

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}

# How a stream is broken on purpose, so that its client reconnects.
_EXPECTED = "ASGI callable returned without completing response."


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
