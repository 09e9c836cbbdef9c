"""Each pinned agent CLI, set up offline with a scripted model of its own vendor's kind.

A rig says nothing about permissions. That is left to what is under test.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.real_agents.anthropic import AnthropicModel
from tests.real_agents.gemini import GeminiModel
from tests.real_agents.model import Call
from tests.real_agents.offline import OfflineCli
from tests.real_agents.responses import FreeformCall, GrokModel, ResponsesModel
from tests.support.cli import chunks, parse_lines
from tests.support.tools import need_package, need_program

KEY = "dummy-key-5f1c09e7b3a84d26"

# The command of an MCP server with one tool, `echo(text)`.
ECHO_SERVER = [sys.executable, "-I", str(Path(__file__).with_name("echo_server.py"))]

_HOST_SCRIPT = Path(__file__).with_name("host_script.py")


def only(*names):
    """Restricts a test that uses `rig` to these agents."""
    return pytest.mark.parametrize("rig", names, indirect=True)


class Rig(ExitStack):
    name: str
    model_class: type
    model_name: str
    # One that is not its default, by the CLI's name for it.
    other_model: str
    # The variable in `cli.env` that holds `KEY`.
    key_variable: str

    def __init__(self, network):
        super().__init__()
        self._network = network

    def __enter__(self):
        programs = self.programs()
        with ExitStack() as stack:
            self.model = stack.enter_context(self.model_class(self._network.listener))
            env = {self.key_variable: KEY, **self.configure(self.model.url)}
            self.cli = stack.enter_context(OfflineCli(self._network, programs, env))
            self.push(stack.pop_all())
        return self

    def run(self, *args, status=0):
        """The events of `runjournal run`."""
        done = self.cli("run", "--json", "--agent", self.name, *args, status=status)
        return chunks(parse_lines(done.stdout))

    def spawn(self, *args):
        return self.cli.spawn("run", "--json", "--agent", self.name, *args)

    def host(self, run_id, prompt=None, settings=(), **options):
        """The process of a Python host. See `host_script.py`."""
        given = {"name": self.name, "settings": dict(settings), "run_id": run_id, "prompt": prompt, **options}
        # Not an argument, since it may hold a credential.
        with tempfile.TemporaryFile("w+") as stdin:
            json.dump(given, stdin)
            stdin.seek(0)
            return self.cli.spawn(_HOST_SCRIPT, program=[sys.executable, "-P"], stdin=stdin)

    def programs(self):
        """What goes on the PATH, by name."""
        raise NotImplementedError

    def configure(self, url):
        """Write the files that point the CLI at `url`, and return the variables that do."""
        raise NotImplementedError

    def shell(self, call_id, command):
        """The call with which this CLI's model runs a shell command."""
        raise NotImplementedError

    def read(self, call_id, path):
        raise NotImplementedError

    def edit(self, call_id, path, old, new):
        """`old` and `new` are whole lines, without their ends."""
        raise NotImplementedError

    def mcp_call(self, call_id, server, tool, /, **arguments):
        """The call with which this CLI's model uses an MCP server's tool."""
        raise NotImplementedError


class Claude(Rig):
    name, model_class, model_name, key_variable = "claude", AnthropicModel, "sonnet", "ANTHROPIC_API_KEY"
    other_model = "claude-haiku-4-5"

    def programs(self):
        return {"claude": need_package("@anthropic-ai/claude-code-linux-*/claude")}

    def configure(self, url):
        return {
            "ANTHROPIC_BASE_URL": url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def shell(self, call_id, command):
        return Call(call_id, "Bash", command=command)

    def read(self, call_id, path):
        return Call(call_id, "Read", file_path=str(path))

    def edit(self, call_id, path, old, new):
        return Call(call_id, "Edit", file_path=str(path), old_string=old, new_string=new)

    def mcp_call(self, call_id, server, tool, /, **arguments):
        return Call(call_id, f"mcp__{server}__{tool}", **arguments)


class Codex(Rig):
    # Newer models call every tool from JavaScript, and Codex then makes up the ids of the calls.
    name, model_class, model_name, key_variable = "codex", ResponsesModel, "gpt-5.5", "CODEX_API_KEY"
    other_model = "gpt-5.4"

    def programs(self):
        return {"codex": need_package("@openai/codex-linux-*/vendor/*/bin/codex")}

    def configure(self, url):
        _write(
            ".codex/config.toml",
            f'model = "{self.model_name}"',
            'model_provider = "scripted"',
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "features = { plugins = false, apps = false }",
            "[model_providers.scripted]",
            'name = "scripted"',
            f'base_url = "{url}/v1"',
            f'env_key = "{self.key_variable}"',
            'wire_api = "responses"',
        )
        return {}

    def shell(self, call_id, command):
        return Call(call_id, "exec_command", cmd=command)

    def read(self, call_id, path):
        return self.shell(call_id, f"cat {path}")

    def edit(self, call_id, path, old, new):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"
        return FreeformCall(call_id, "apply_patch", patch)

    def mcp_call(self, call_id, server, tool, /, **arguments):
        return Call(call_id, f"mcp__{server}.{tool}", **arguments)


class Grok(Rig):
    name, model_class, model_name, key_variable = "grok", GrokModel, GrokModel.NAMES[0], "XAI_API_KEY"
    other_model = GrokModel.NAMES[1]

    def programs(self):
        return {"grok": _unpacked(need_package("@xai-official/grok-linux-*/bin/grok.br"))}

    def configure(self, url):
        return {
            "GROK_XAI_API_BASE_URL": f"{url}/v1",
            "GROK_CLI_CHAT_PROXY_BASE_URL": f"{url}/v1",
            "GROK_DISABLE_AUTOUPDATER": "1",
            "GROK_TELEMETRY_ENABLED": "0",
        }

    def shell(self, call_id, command):
        return Call(call_id, "run_terminal_command", command=command, description="Run a command")

    def read(self, call_id, path):
        return Call(call_id, "read_file", target_file=str(path))

    def edit(self, call_id, path, old, new):
        return Call(call_id, "search_replace", file_path=str(path), old_string=old, new_string=new)

    def mcp_call(self, call_id, server, tool, /, **arguments):
        return Call(call_id, "use_tool", tool_name=f"{server}__{tool}", tool_input=arguments)


class OpenCode(Rig):
    name, model_class, key_variable = "opencode", AnthropicModel, "ANTHROPIC_API_KEY"
    model_name, other_model = "anthropic/claude-sonnet-4-5", "anthropic/claude-haiku-4-5"

    def programs(self):
        # Where there are several builds, the one with the shortest name is the usual one.
        folder = need_package("opencode-linux-*").parent
        return {"opencode": min(folder.glob("opencode-linux-*"), key=str) / "bin/opencode"}

    def configure(self, url):
        config = {"model": self.model_name, "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}}
        _write(".config/opencode/opencode.json", json.dumps(config))
        return {"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"}

    def shell(self, call_id, command):
        return Call(call_id, "bash", command=command)

    def read(self, call_id, path):
        return Call(call_id, "read", filePath=str(path))

    def edit(self, call_id, path, old, new):
        return Call(call_id, "edit", filePath=str(path), oldString=old, newString=new)

    def mcp_call(self, call_id, server, tool, /, **arguments):
        return Call(call_id, f"{server}_{tool}", **arguments)


class Gemini(Rig):
    name, model_class, model_name, key_variable = "gemini", GeminiModel, "gemini-2.5-pro", "GEMINI_API_KEY"
    other_model = "gemini-2.5-flash"

    def programs(self):
        return {"gemini": need_package("@google/gemini-cli/bundle/gemini.js"), "node": need_program("node")}

    def configure(self, url):
        settings = {
            # The default, "auto", would first ask another model which to use.
            "model": {"name": self.model_name},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        _write(".gemini/settings.json", json.dumps(settings))
        return {"GOOGLE_GEMINI_BASE_URL": url}

    def shell(self, call_id, command):
        return Call(call_id, "run_shell_command", command=command)

    def read(self, call_id, path):
        return Call(call_id, "read_file", file_path=str(path))

    def edit(self, call_id, path, old, new):
        return Call(
            call_id, "replace", file_path=str(path), instruction="Fix", old_string=old, new_string=new
        )

    def mcp_call(self, call_id, server, tool, /, **arguments):
        return Call(call_id, f"mcp_{server}_{tool}", **arguments)


RIGS = {rig.name: rig for rig in (Claude, Codex, Grok, OpenCode, Gemini)}


def _write(name, *lines):
    path = Path(os.environ["HOME"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def _unpacked(packed):
    """The program in a Brotli file, unpacked once. npm's launcher would do it again in every new HOME."""
    program = packed.with_suffix("")
    if not program.exists():
        partial = program.with_suffix(f".{os.getpid()}")
        script = "process.stdin.pipe(require('zlib').createBrotliDecompress()).pipe(process.stdout)"
        with packed.open("rb") as source, partial.open("wb") as target:
            subprocess.run([need_program("node"), "-e", script], stdin=source, stdout=target, check=True)
        partial.chmod(0o755)
        partial.replace(program)
    return program
