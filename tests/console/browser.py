"""Chromium, through tests/tools/console-page.js."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager

from tests.clients.driving import Client
from tests.support.processes import until
from tests.support.tools import TOOLS, need_package, need_program

_PATIENCE_S = 30

WIDE = {"viewport": {"width": 1280, "height": 800}}
NARROW = {"viewport": {"width": 375, "height": 720}}


class Page(Client):
    def do(self, method, *args):
        """A method of Playwright's Page."""
        return _value(self("page", method, *args))

    def on(self, selector, method, *args):
        """A method of its Locator."""
        return _value(self("on", selector, method, *args))

    def js(self, expression):
        return self.do("evaluate", expression)

    def press(self, key):
        self.do("press", "body:not(:has(:focus)), :focus", key)

    def click(self, name, role="button"):
        self.on(f"role={role}[name={json.dumps(name)}]", "click")

    def tab(self, name):
        self.on(f".tabs >> text={name}", "click")

    def fill(self, label, text):
        self.on(f"[aria-label={json.dumps(label)}]", "fill", text)

    def texts(self, selector):
        return [text.strip() for text in self.on(selector, "allTextContents")]

    def has(self, selector):
        self.on(f"{selector} >> nth=0", "waitFor")

    def shows(self, selector, *texts):
        """Waits until the elements that match have exactly these texts."""
        deadline = time.monotonic() + _PATIENCE_S
        until(lambda: self.texts(selector) == list(texts) or time.monotonic() > deadline)
        assert (found := self.texts(selector)) == list(texts), found


def _value(answer):
    assert "error" not in answer, answer["error"]
    return answer["value"]


@contextmanager
def chromium():
    need_package("playwright-core")
    argv = [need_program("node"), TOOLS / "console-page.js", need_program("chromium")]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.defpath, "HOME": home}
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
            try:
                yield (page := Page(process))
            finally:
                page("quit")
