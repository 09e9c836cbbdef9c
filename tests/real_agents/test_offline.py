"""The harness keeps agents from the machine's network and variables."""

import json
import os

from tests.real_agents.offline import OfflineCli


def test_commands_get_only_loopback_and_the_named_variables(network, monkeypatch):
    monkeypatch.setenv("OUTSIDE", "1")
    with OfflineCli(network, {}, {"INSIDE": "1"}) as cli:
        done = cli.python(
            "import json, os, socket;"
            "print(json.dumps([os.readlink('/proc/self/ns/net'), socket.if_nameindex(), sorted(os.environ)]))"
        )
    namespace, interfaces, variables = json.loads(done.stdout)
    assert namespace != os.readlink("/proc/self/ns/net")
    # Some kernels give every namespace a few tunnel devices, which are down and end in 0.
    assert [name for _, name in interfaces if not name.endswith("0") or name.startswith("eth")] == ["lo"]
    assert variables == ["HOME", "INSIDE", "LANG", "PATH", "RUNJOURNAL_HOME", "TMPDIR"]
