"""How each kind of agent is launched."""

from runjournal.agents.acp import Acp, Gemini, GrokBuild, OpenCode
from runjournal.agents.claude import ClaudeCode
from runjournal.agents.codex import Codex
from runjournal.agents.coding import CodingAgent
from runjournal.agents.command import Command
from runjournal.agents.protocol import Agent, Launch, Turn

__all__ = [
    "Acp",
    "Agent",
    "ClaudeCode",
    "Codex",
    "CodingAgent",
    "Command",
    "Gemini",
    "GrokBuild",
    "Launch",
    "OpenCode",
    "Turn",
]
