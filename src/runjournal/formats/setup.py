"""The start of a journal whose wrapper prepares the workspace: its marks, and what each step prints."""

from msgspec import Struct

from runjournal.formats.stream import Stream
from runjournal.limits import REASON_CHARS


class Setup(Struct, omit_defaults=True):
    """The wrapper prints `TAG step N`, `TAG failed CODE` and `TAG ready`, each on a line of its own."""

    tag: str
    # Masked. Step 0 unpacks the workspace, and has no events.
    commands: list[str]
    step: int = 0
    output: str = ""
    exit_code: int | None = None

    def feed(self, stream: Stream, lines: list[bytes]) -> list[bytes] | None:
        """Once the workspace is ready, returns the lines that follow, which are the agent's."""
        for index, line in enumerate(lines):
            text = line.decode(errors="replace")
            match text.split(" ") if text.startswith(self.tag) else None:
                case [_, "ready"]:
                    stream.close_key("step", "setup")
                    return lines[index + 1 :]
                case [_, "step", number] if number in map(str, range(len(self.commands) + 1)):
                    stream.close_key("step", "setup")
                    self.step, self.output = int(number), ""
                    if self.step:
                        stream.open_step("setup", f"setup: {self.commands[self.step - 1]}")
                case [_, "failed", code] if code.isdecimal() and len(code) < 4:
                    self.exit_code = int(code)
                case _ if text.strip():
                    self.output = f"{self.output}\n{stream.masker.text(text)}"[-REASON_CHARS:]
                    stream.custom("setup.output", text=text)
        return None

    @property
    def failure(self) -> str:
        if not self.step:
            return self.output.strip() or "the workspace could not be prepared"
        command = self.commands[self.step - 1]
        return f"the setup command `{command}` exited with code {self.exit_code}{self.output}"
