"""The `runjournal` command."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError, UnusedCliTokensError

from runjournal.cli.terminal import complain
from runjournal.errors import RequestError, RunJournalError

# A call imports and registers only its own command, which is most of the time that a short one takes.
_COMMANDS = {
    "demo": "demo:demo",
    "run": "starting:run",
    "exec": "starting:execute",
    "attach": "watching:attach",
    "wait": "watching:wait",
    "ls": "inspecting:ls",
    "show": "inspecting:show",
    "diff": "inspecting:diff",
    "verify": "inspecting:verify",
    "approve": "answering:approve",
    "deny": "answering:deny",
    "send": "answering:send",
    "cancel": "managing:cancel",
    "rm": "managing:rm",
    "prune": "managing:prune",
    "sweep": "managing:sweep",
    "serve": "serving:serve",
    "doctor": "doctor:doctor",
}
_STRAY_WORDS = (UnusedCliTokensError, UnknownOptionError)
_HINTS = {
    "run": "Put the prompt in quotes, after `--` if it begins with a dash. ",
    "send": "Put the message in quotes, after `--` if it begins with a dash. ",
    "exec": "Put `--` before the command. ",
    "serve": "Put `--` before a command. ",
}


def _app() -> App:
    app = App(
        name="runjournal",
        help="Run coding agents so that they outlive the process that started them.",
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
        result_action="return_value",
    )
    called = [name for name in sys.argv[1:2] if name in _COMMANDS]
    for order, name in enumerate(called or _COMMANDS):
        module, function = _COMMANDS[name].split(":")
        app.command(getattr(import_module(f"{__name__}.{module}"), function), name=name, sort_key=order)
    return app


def _fill_closed_streams() -> None:
    """Otherwise the next file to be opened, such as the store, would be written to in a stream's place."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r"))


def main() -> NoReturn:
    _fill_closed_streams()
    # What was imported stays for good. Without this, each full collection and the exit walk all of it.
    gc.freeze()
    try:
        status = _app()(exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
    except CycloptsError as error:
        first_word = "".join(sys.argv[1:2])
        hint = _HINTS.get(first_word, "") if isinstance(error, _STRAY_WORDS) else ""
        if first_word.startswith("-"):
            hint = "Options follow the command's name. "
        complain(f"{error} {hint}See --help.")
        status = 2
    except RunJournalError as error:
        complain(str(error))
        status = 2 if isinstance(error, RequestError) else 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        # Without this, Python complains again as it flushes at exit.
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        complain(str(error))
        os._exit(1)
    sys.exit(status)
