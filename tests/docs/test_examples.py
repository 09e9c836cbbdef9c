"""Every example in the docs runs, or is checked as far as it can be.

A `python` block is a whole program, and a block of `make` commands needs only its targets. Any other needs a
test here that names it with `@example`, or an entry in `NOT_RUN`. Agents are the real Claude Code CLI with a
scripted model, or the puppet.
"""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import EXAMPLES, ROOT, find
from tests.docs.terminal import Terminal, check_install, check_make, forwarded
from tests.hosted.providers import standin_for
from tests.real_agents.model import Say
from tests.real_agents.offline import OfflineCli, loopback_only
from tests.real_agents.rigs import KEY, Claude
from tests.support import puppet
from tests.support.agui import text_of
from tests.support.cli import chunks
from tests.support.processes import until
from tests.support.server import sse_events
from tests.support.tools import TOOLS, need_package, need_program

# Only their syntax is checked.
NOT_RUN = {
    find("deploy/cloudflare/README.md", "wrangler deploy"): "needs an account; tests/hosted runs the Worker",
    find("docs/http.md", '"resume"'): "needs a live interrupt's id; tests/clients sends this shape",
    find("docs/http.md", "useChat"): "part of a component; tests/examples runs examples/react",
    find("docs/http.md", "resolveInterrupt"): "part of a component; tests/examples runs examples/react",
    find("docs/mirror.md", '"seq"'): "output; tests/mirror checks this shape",
}
PROGRAMS = [each for each in EXAMPLES if each.language == "python"]
MAKES = [
    each
    for each in EXAMPLES
    if each.language == "sh"
    and all(re.match(r"(\w+=\S* )*make |pip install ", command) for command in each.commands())
]
named = set()


def example(page, phrase, name="block"):
    """Gives a test the one example on `page` that holds `phrase`."""
    named.add(found := find(page, phrase))
    return pytest.mark.parametrize(name, [found], ids=[page])


def test_no_example_is_left_out():
    assert [str(each) for each in EXAMPLES if each not in {*PROGRAMS, *MAKES, *NOT_RUN, *named}] == []


@pytest.mark.parametrize("block", NOT_RUN, ids=str)
def test_the_syntax_of_what_cannot_run(block):
    if block.language == "json":
        json.loads(block.text)
        return
    check = [need_program("node"), "--check"] if block.language == "js" else ["sh", "-n"]
    subprocess.run(check, input=block.text.encode(), check=True)


@pytest.mark.parametrize("block", MAKES, ids=str)
def test_make_and_install(block):
    for command in block.commands():
        (check_install if command.startswith("pip") else check_make)(command)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("block", PROGRAMS, ids=str)
def test_a_program(block):
    printed = python(block.text)
    page = (ROOT / block.page).read_text()
    if shown := re.match(r"```\n\n```text\n(.*?)```", page.partition(block.text)[2], re.DOTALL):
        assert printed == shown[1]


# Fragments of Python

_AROUND = """
import asyncio
from runjournal import *
from tests.support.puppets import puppet, tools_run

async def main():
{}

asyncio.run(main())
"""


def program_of(*parts):
    body = "".join(f"    {line}\n" for part in parts for line in part.splitlines())
    return f"import sys; sys.path.append({str(ROOT)!r})" + _AROUND.format(body)


@example("docs/approvals.md", "def rule")
def test_a_rule(block):
    use = """
async with Host(agent=puppet(), on_approval=rule) as host:
    run = await host.start("ask WebFetch Bash")
    print([approval.tool for approval in await run.waiting()])
    await run.cancel()
"""
    assert python(program_of(block.text, use)) == "['Bash']\n"


@example("docs/approvals.md", "@idempotent")
def test_a_host_tool(block):
    given = '''
ClaudeCode, Ticket = puppet, dict
class db:
    async def ticket(owner, number):
        return number == 7 and {"title": "Seven"}
def send_refund(order: int):
    """Refund an order."""
prompt = 'call find_ticket {"number": 7}\\ncall find_ticket {"number": 8}'
'''
    use = "print([e.content async for e in (await host.start(prompt)).events() if 'RESULT' in e.type])"
    printed = python(program_of(given, block.fill({"...": use})))
    assert printed == """['{"title":"Seven"}', 'There is no such ticket.']\n"""


def contract(given, block, *options):
    Path("test_mine.py").write_text(f"{given}\n{block.text}")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    assert done.returncode == 0, done.stdout


@example("docs/python.md", "StoreContract")
def test_the_store_contract_needs_no_plugin(block):
    contract("from runjournal.stores import SQLiteStore as MyStore\nnew_empty_database = lambda: None", block)


@example("docs/sandboxes.md", "SandboxContract")
def test_the_sandbox_contract_needs_no_plugin(block):
    # tests/sandboxes runs all of it.
    contract("from runjournal.sandboxes import Local as MySandbox", block, "-k", "exact_bytes")


# Shell

BROKEN, FIXED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"


@pytest.fixture
def project():
    """The reader's repository, which is the current folder and ~/project."""
    Path("calc.py").write_text(BROKEN)
    Path("Makefile").write_text("test:\n\t@echo ok\n")
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@invalid commit -qm first"):
        subprocess.run([need_program("git"), *command.split()], check=True)
    (Path.home() / "project").symlink_to(Path.cwd())
    return Path.cwd()


@pytest.fixture
def network():
    with loopback_only() as network:
        yield network


@pytest.fixture
def terminal(network):
    with OfflineCli(network, {}, {}) as cli:
        yield Terminal(cli)


@pytest.fixture
def claude(network):
    with Claude(network) as rig:
        rig.model.script("Hello", [Say("Hi.")])
        yield rig


def script_fix(rig, prompt="Fix the failing test"):
    edit = rig.edit("edit", "calc.py", "return a - b", "return a + b")
    rig.model.script(prompt, [rig.read("read", "calc.py")], [edit], [Say("Fixed.")])


def said(stream):
    events = chunks(sse_events(stream.splitlines()))
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return text_of(events)


def jailed_claude(rig):
    """A jail gets none of the variables that name the scripted model, so its `claude` sets them."""
    link = Path.home() / "bin" / "claude"
    # What lies in one node_modules is shown in the jail together.
    (folder := Path.home() / "node_modules").mkdir()
    try:
        (folder / "real").hardlink_to(link.resolve())
    except OSError:
        shutil.copy(link, folder / "real")
    variables = shlex.join(f"{name}={value}" for name, value in rig.configure(rig.model.url).items())
    (folder / "claude").write_text(f'#!/bin/sh\nexec env {variables} {folder}/real "$@"\n')
    (folder / "claude").chmod(0o755)
    link.unlink()
    link.symlink_to(folder / "claude")
    need_program("bwrap")


@example("README.md", "--id fix-1")
def test_the_quick_start(block, claude, project):
    script_fix(claude)
    claude.model.script("Add a test for it too", [Say("Added.")])
    claude.model.script("Explain the change", [Say("It adds.")])
    terminal, (first, *later) = Terminal(claude.cli), block.commands()
    watching = terminal.spawn(first)
    next(line for line in watching.stderr if b"runjournal approve" in line)
    watching.kill()
    printed = terminal(*later)
    assert "+    return a + b\n" in printed
    assert printed.endswith("It adds.\n")
    assert any("Add a test for it too" in json.dumps(request.body) for request in claude.model.requests)


@example("docs/sandboxes.md", "docker:my-image")
def test_a_patch_from_docker(block, docker, project):
    # A container on the host's network is in its daemon's namespace, so the model is served there.
    with loopback_only(of=docker.process.pid) as network, Claude(network) as rig:
        script_fix(rig)
        image = docker.image("claude", ["git", "bash"], {"/usr/local/bin/claude": rig.programs()["claude"]})
        rig.cli.env["DOCKER_HOST"] = docker.url
        options = " ".join(f"--env={name}" for name in rig.configure(rig.model.url))
        instead = {"my-image": f"{image} --sandbox-option network=host {options}", "npm ci": "touch made"}
        Terminal(rig.cli)(*block.commands(instead))
    assert (Path("calc.py").read_text(), Path("made").exists()) == (FIXED, False)


@pytest.fixture
def e2b(network, terminal):
    """The stand-in, which the terminal's variables name."""
    with standin_for("e2b") as e2b, forwarded(network.listener, int(e2b.url.rpartition(":")[2])) as port:
        address = f"http://127.0.0.1:{port}"
        terminal(*(f"export {name}={value.replace(e2b.url, address)}" for name, value in e2b.env.items()))
        yield e2b


@example("docs/hosted.md", "e2b:my-template")
def test_a_hosted_sandbox(block, e2b, terminal, project):
    shutil.copy(puppet.__file__, project)
    instead = {"…": e2b.key, "runjournal run": "runjournal run --agent 'acp:python3 puppet.py'"}
    assert terminal(*block.commands(instead)) == "Fix the failing test\n"


@example("docs/hosted.md", "sandbox_of")
def test_a_sandbox_for_each_owner(block, e2b, terminal):
    given = f"""
from runjournal.agents import Command
from runjournal.sandboxes import E2B
keys = {{"tenant": {e2b.key!r}}}
"""
    use = """
async with host:
    result = await (await host.start("hi", owner="tenant", agent=Command(["cat"]))).wait()
    print(result.sandbox, result.text)
"""
    Path("app.py").write_text(program_of(given, block.text, use))
    assert terminal("export E2B_API_KEY=", "python app.py") == "e2b hi\n"


@example("docs/server.md", "my_agent.py")
@example("docs/http.md", "curl", "curl")
def test_serve_and_curl(block, curl, claude, home):
    (agent := Path("my_agent.py").absolute()).write_text(
        """print('{"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "%s"}' % input())"""
    )
    terminal, answers = Terminal(claude.cli), []
    for number, command in enumerate(block.commands({"/srv/my_agent.py": agent})):
        terminal(command)
        terminal(f"export TOKEN={(home / 'token').read_text().strip()}")
        answers.append(said(terminal(*curl.commands({'"r1"': f'"r{number}"'}))))
    assert answers == ["Hi.", "Hello"]


@example("docs/server.md", "proxy_pass")
@example("docs/http.md", "curl", "curl")
def test_behind_nginx(block, curl, terminal):
    folders = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    )
    Path("nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:8080; {block.text} }} }}"
    )
    terminal("export RUNJOURNAL_TOKEN=secret TOKEN=secret", "runjournal serve -- cat")
    terminal.spawn(f"{need_program('nginx')} -p . -c nginx.conf -e stderr")
    until(lambda: terminal.listening(8080))
    assert said(terminal(*curl.commands({"8420": "8080"}))) == "Hello"


@example("docs/deployment.md", "postgresql://")
@example("docs/deployment.md", "runjournal sweep", "sweep")
def test_a_replica_and_its_cron_job(block, sweep, network, terminal, postgres):
    url = postgres.new_database()
    with forwarded(network.listener, postgres.port) as port:
        inside = url.replace(f":{postgres.port}/", f":{port}/")
        terminal(*block.commands({"postgresql://runjournal@db.internal/app": inside, "…": "secret"}))
        terminal("curl -sf http://127.0.0.1:8420/healthz", *sweep.commands())
    assert postgres.sql(url, "SELECT count(*) FROM runjournal.runs") == "0"


@example("docs/deployment.md", "[Service]")
def test_the_command_of_the_systemd_unit(block, terminal, home):
    """No systemd runs here."""
    unit = configparser.ConfigParser()
    unit.read_string(block.fill({"/srv/venv": sys.prefix, "/var/lib/runjournal": home}))
    service = unit["Service"]
    assert (service["KillMode"], service["StateDirectoryMode"]) == ("process", "0700")
    terminal(f"export {service['Environment']}", service["ExecStart"])


@example("docs/mirror.md", "--mirror")
def test_a_mirror(block, terminal, project):
    need_package("@durable-streams/server")
    server = f"{need_program('node')} {TOOLS}/durable-streams.js 4437"
    terminal.spawn(server, stdin=subprocess.PIPE).stdout.readline()
    printed = terminal(*block.commands())
    assert printed.startswith("ok\n")
    assert '"RUN_FINISHED"' in printed


@example("examples/batch/README.md", "Add type hints")
def test_a_batch(block, claude, project):
    jailed_claude(claude)
    script_fix(claude, "Add type hints to calc.py")
    Terminal(claude.cli)(*block.commands({"batch.py": ROOT / "examples/batch/batch.py"}))
    assert Path("calc.py").read_text() == FIXED


@example("examples/batch/README.md", "--command sh")
def test_a_batch_with_no_key(block, terminal, project):
    need_program("bwrap")
    terminal(*block.commands({"batch.py": ROOT / "examples/batch/batch.py", "seq 50": "seq 3"}))
    assert len(list(Path("patches").glob("*.patch"))) == 3


@example("examples/fastapi/README.md", "uvicorn")
def test_the_fastapi_app(block, claude, project):
    jailed_claude(claude)
    claude.model.script("What does this code do?", [Say("It subtracts.")])
    shutil.copy(ROOT / "examples/fastapi/app.py", project)
    tenant = {"token": "secret", "repository": str(project), "api_key": KEY}
    Path("tenants.example.json").write_text(json.dumps({"tenant-a": tenant}))
    assert said(Terminal(claude.cli)("export TOKEN=secret", *block.commands())) == "It subtracts."


@example("examples/react/README.md", "npm run dev")
def test_the_servers_of_the_react_page(block, terminal):
    """`make tools` installs the page, and tests/examples drives it."""
    *servers, page = block.commands()
    terminal(*servers)
    assert page == "npm install && npm run dev"
    assert "dev" in json.loads((ROOT / "examples/react/package.json").read_text())["scripts"]


@example("examples/ag-ui/README.md", "new HttpAgent")
@example("examples/ag-ui/README.md", "pendingInterrupts", "resume")
def test_http_agent(block, resume, claude, project):
    script_fix(claude)
    Path("node_modules").symlink_to(need_package("@ag-ui").parent)
    shutil.copy(ROOT / "examples/ag-ui/resuming-fetch.mjs", project)
    Path("page.mjs").write_text(f'const token = "secret", runId = "r";\n{block.text}{resume.text}')
    terminal = Terminal(claude.cli)
    terminal("runjournal serve --token secret --workspace .", f"{need_program('node')} page.mjs")
    assert Path("calc.py").read_text() == FIXED
