"""The links in the docs lead somewhere, and their references are complete."""

import inspect
import re

import pytest

from runjournal import Host, Run, RunInfo, errors
from runjournal.cli import _app
from runjournal.host.settings import Settings
from tests.docs.pages import PAGES, ROOT, name_of


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({name_of(page)})" not in readme] == []


def test_the_commands_and_their_options_are_those_that_the_docs_name(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    app = _app()

    def help_of(*command):
        app.help_print(command)
        return capsys.readouterr().out

    page = (ROOT / "docs/cli.md").read_text()
    commands = re.findall(r"^│ ([a-z]+) ", help_of(), re.MULTILINE)
    assert commands
    assert [name for name in commands if not re.search(f"`{name}[ `]", page)] == []

    def options(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))

    real = options("".join(map(help_of, commands)))
    documented = options(page + (ROOT / "docs/server.md").read_text())
    assert real ^ documented == {"--reverse"}  # git's


def test_the_python_reference_names_what_exists():
    page = (ROOT / "docs/python.md").read_text()
    options = inspect.signature(Host).parameters.keys() - {"settings"} | Settings.__annotations__.keys()
    assert [name for name in options if f"`{name}`" not in page] == []
    methods = set(re.findall(r"`await (\w+)\(", page))
    assert methods - {*dir(Host), *dir(Run)} == set()

    assert [name for name in RunInfo.__struct_fields__ if f"`{name}`" not in page] == []
    named = set(re.findall(r"`([A-Z]\w+)`", page.partition("## Errors")[2].partition("\n## ")[0]))
    assert named - set(dir(errors)) == set()
