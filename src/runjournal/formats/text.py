"""Plain output: one assistant message, with a delta for each line."""

from runjournal.formats.translator import State, Translator


class TextTranslator(Translator[State]):
    state_type = State

    def feed(self, lines: list[bytes]) -> None:
        self._write([line.decode(errors="replace") + "\n" for line in lines])

    def feed_last(self, line: bytes) -> None:
        self._write([line.decode(errors="replace")])

    @property
    def owes_verdict(self) -> bool:
        return False

    def _write(self, deltas: list[str]) -> None:
        if deltas:
            message = self.stream.find("text", "") or self.stream.open_text("")
            write = self.stream.write
            for delta in deltas:
                write(message, delta)
