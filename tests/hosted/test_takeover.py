"""Real host processes are killed or frozen while their run is at a provider."""

import signal
from pathlib import Path

import pytest

from tests.crash.test_takeover import EXPECTED, OUTPUT, frozen_host
from tests.hosted.providers import KEYS
from tests.sandboxes.boxes import apply, repository
from tests.support.cli import chunks, parse_lines, read_until
from tests.support.processes import until

pytestmark = pytest.mark.hosted

SCRIPT = "echo x >>launches; head -c 9000 output; sleep 0.1; tail -c +9001 output"


@pytest.fixture
def frozen(kind, service, cli, monkeypatch):
    monkeypatch.setenv("SANDBOX", kind)
    Path("output").write_bytes(OUTPUT)
    yield lambda step: frozen_host(cli, step, SCRIPT)
    cli("rm", "--force", "r")


def assert_undisturbed(cli, lines):
    """The patch shows that the agent was launched once."""
    *events, changed, last = chunks(lines)
    assert ([*events, last], changed["name"]) == (EXPECTED, "file.changed")
    assert cli("diff", "r").stdout.endswith(b"+++ b/launches\n@@ -0,0 +1 @@\n+x\n")


@pytest.mark.parametrize(
    "step", ["before stage", "before launch", "after launch", "after events", "before remove"]
)
def test_killed(cli, frozen, step):
    (host := frozen(step)).kill()
    seen = parse_lines(host.communicate()[0])
    assert_undisturbed(cli, seen + cli.attach("r", *(["--after", seen[-1]["id"]] if seen else [])))


@pytest.mark.parametrize("step", ["before stage", "before launch"])
def test_frozen_past_its_lease_and_woken_after_the_end(cli, frozen, step):
    host = frozen(step)
    taken_over = cli.attach("r")
    until(lambda: not cli.show("r")["cleanup_owed"])
    host.send_signal(signal.SIGCONT)
    stdout, stderr = host.communicate()
    assert (parse_lines(stdout), stderr) == (taken_over, b"")
    assert_undisturbed(cli, taken_over)


def test_a_cancel_from_another_process_keeps_the_work_for_the_next_run(kind, service, cli):
    repository()
    script = "echo two >>a.txt; echo up; (setsid env -i sleep 1234 &); sleep 1234"
    host = cli.spawn("exec", "--id", "r", "--json", f"--sandbox={kind}", "--", "sh", "-c", script)
    read_until(host, lambda event: "delta" in event)
    host.kill()
    cli("cancel", "r")
    apply(cli("diff", "r").stdout)
    left = "cat a.txt; grep -lsa '123[4]' /proc/[0-9]*/cmdline | wc -l"
    after = cli("exec", "--id", "next", "--continue", "--", "sh", "-c", left)
    assert (Path("a.txt").read_text(), after.stdout) == ("one\ntwo\n", b"one\ntwo\n0\n")
    cli("rm", "r", "next")


def test_a_host_that_wakes_after_its_run_was_removed_leaves_no_sandbox(kind, provider, cli, monkeypatch):
    monkeypatch.setenv("SANDBOX", kind)
    host = frozen_host(cli, "before acquire", "true")
    cli("rm", "--force", "r")
    host.send_signal(signal.SIGCONT)
    host.communicate()
    assert provider.boxes() == []


def test_a_forced_removal_with_no_key_names_the_sandbox_that_it_leaves(kind, provider, cli, monkeypatch):
    cli("exec", "--id=r", f"--sandbox={kind}", "--", "true")
    name = cli.show("r")["sandbox_id"]
    monkeypatch.delenv(KEYS[kind])
    assert f"set {KEYS[kind]}; so {name} is left" in cli("rm", "--force", "r").stderr.decode()
