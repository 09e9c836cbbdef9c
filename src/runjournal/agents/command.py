"""Any command as an agent."""

import os
from collections.abc import Sequence

from runjournal.agents.protocol import Launch, Turn
from runjournal.errors import InvalidRequest


class Command:
    """Runs `argv`, with no shell, and the prompt on its stdin. `format` says how its stdout is read."""

    name = "command"

    def __init__(self, argv: Sequence[str | os.PathLike[str]], *, format: str = "text") -> None:
        if isinstance(argv, str) or not argv:
            raise InvalidRequest("a command is a list of words, such as ['sh', '-c', 'make test']")
        self._launch = Launch(argv=[os.fspath(word) for word in argv], format=format, reports_stderr=True)

    def launch(self, turn: Turn) -> Launch:
        return self._launch
