"""`make test ARGS="tests/console/screenshots.py --basetemp DIR"` leaves a picture of each view in DIR.

The README's is `waiting-wide-light.png`.
"""

import subprocess
import sys
from pathlib import Path

from tests.clients.driving import RECORDINGS
from tests.console.browser import NARROW, WIDE
from tests.support.processes import Gate, until
from tests.support.puppets import install_puppet
from tests.support.server import TOKEN

ROOT = Path(__file__).parents[2]
BEFORE = """def upload(part):
    while attempt < MAX_ATTEMPTS:
        attempt = 0
        attempt += send(part)
"""
EARLIER = [
    "Explain how sessions are refreshed",
    "Bump the lock file",
    "Add paging to the invoices endpoint",
    "Write release notes for 2.4",
    "Migrate the settings page to the new forms",
]


def test_take_them(serve, cli, page, tmp_path):
    def shoot(name):
        for width, size in (("wide", WIDE), ("narrow", NARROW)):
            page.do("setViewportSize", size["viewport"])
            for scheme in ("light", "dark"):
                page.do("emulateMedia", {"colorScheme": scheme})
                page.do("screenshot", {"path": str(tmp_path.parent / f"{name}-{width}-{scheme}.png")})
        page.do("setViewportSize", WIDE["viewport"])

    def visit(fragment, selector):
        page.do("goto", f"{server.url}/#{fragment}")
        page.has(selector)

    agent = f"#!/bin/sh\nPYTHONPATH={ROOT} exec {sys.executable} -m tests.console.sample_agent\n"
    Path(install_puppet()).write_text(agent)
    Path("upload.py").write_text(BEFORE)
    subprocess.run(["git", "init", "-q"], check=True)
    server, gate = serve("--agent", "grok", "--workspace", "."), Gate("killed")
    visit("", ".sign-in")
    shoot("sign-in")
    visit(f"token={TOKEN}", ".empty")
    shoot("empty")
    for n, prompt in enumerate([*EARLIER, "Fix the upload test that hangs"]):
        server.http.post("/runs", json={"prompt": prompt, "id": f"run-{n}"})
    visit("run=run-5", ".markdown pre")
    server.kill()
    page.has(".outage")
    shoot("outage")
    server.start()
    until(lambda: server.http.get("/runs/run-5").json()["epoch"] == 2)
    gate.open()
    for selector in (".approval", ".attention", ".connection.live", ".takeover"):
        page.has(selector)
    shoot("waiting")
    page.click("Approve")
    page.has(".ending")
    shoot("ended")
    for tab, selector in (("changes", ".diff"), ("hosts", ".bar"), ("events", ".event")):
        visit(f"run=run-5&tab={tab}", selector)
        shoot(tab)
    visit("run=run-1", ".failure")
    shoot("failed")
    cli("exec", "--id", "nested", "--format", "claude", "--", "cat", RECORDINGS / "subagent.ndjson")
    visit("run=nested", ".nested")
    page.on(".nested .fold-line >> nth=0", "click")
    shoot("nested")
    server.http.post("/runs", json={"prompt": "question Which colour?", "id": "asks"})
    visit("run=asks", ".approval")
    shoot("question")
    visit("", ".centred")
    shoot("list")
