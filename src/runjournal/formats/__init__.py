"""Pure translators from an agent's output to AG-UI events."""

from importlib import import_module
from typing import Any

from runjournal.formats.translator import Translator

# By name, so that a command which translates nothing does not pay for the import.
FORMATS = {
    "text": "text:TextTranslator",
    "ag-ui": "agui:AgUiTranslator",
    "claude": "claude:ClaudeTranslator",
    "codex": "codex:CodexTranslator",
    "grok": "grok:GrokTranslator",
}


def translator_for(format: str) -> type[Translator[Any]]:
    module, name = FORMATS[format].split(":")
    translator: type[Translator[Any]] = getattr(import_module(f"{__name__}.{module}"), name)
    return translator
