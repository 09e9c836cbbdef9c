"""Pure translators from an agent's output to AG-UI events."""

from importlib import import_module
from typing import Any

from runjournal.formats.translator import Translator

# By name, so that a command which translates nothing does not pay for the import.
FORMATS = {
    "text": ".text:TextTranslator",
    "ag-ui": ".agui:AgUiTranslator",
    "claude": ".claude:ClaudeTranslator",
    "codex": ".codex:CodexTranslator",
    "grok": ".grok:GrokTranslator",
}
# The two-way formats.
PROTOCOLS = {
    "claude-control": ".claude_control:ClaudeConversation",
    "codex-app-server": ".codex_server:CodexConversation",
    "acp": ".acp:AcpConversation",
    "grok-acp": ".grok_acp:GrokConversation",
}


def translator_for(format: str) -> type[Translator[Any]]:
    module, name = (FORMATS.get(format) or PROTOCOLS[format]).split(":")
    translator: type[Translator[Any]] = getattr(import_module(module, __name__), name)
    return translator
