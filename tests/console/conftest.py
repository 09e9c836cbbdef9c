import pytest

from tests.console.browser import WIDE, chromium
from tests.support.puppets import install_puppet
from tests.support.server import TOKEN


@pytest.fixture(scope="package")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def page(browser):
    browser("open", WIDE)
    yield browser
    assert browser("close") == [], "the page had errors, or broke its own policy"


@pytest.fixture
def console(serve, page):
    """Serves a script or else the puppet. With a prompt it starts the run `r`, and opens that."""

    def start(script=None, *options, format="text", prompt=None):
        install_puppet()
        agent = ("--format", format, "--", "sh", "-c", script) if script else ("--agent", "grok")
        server = serve(*options, *agent)
        if prompt:
            server.http.post("/runs", json={"prompt": prompt, "id": "r"}).raise_for_status()
        page.do("goto", f"{server.url}/#token={TOKEN}{'&run=r' if prompt else ''}")
        return server

    return start
