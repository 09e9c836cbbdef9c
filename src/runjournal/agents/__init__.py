"""How each kind of agent is launched."""

from runjournal.agents.claude import ClaudeCode
from runjournal.agents.command import Command
from runjournal.agents.protocol import Agent, Launch, Turn

__all__ = ["Agent", "ClaudeCode", "Command", "Launch", "Turn"]
