"""The project's Markdown files, and the examples in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "examples/*/README.md", "deploy/*/README.md")
    for page in sorted(ROOT.glob(pattern))
]


def name_of(page):
    return str(page.relative_to(ROOT))


@dataclass(frozen=True)
class Example:
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0][:40]}"

    def commands(self, instead=()):
        """A shell example's commands, without comments. `instead` maps what a reader would fill in."""
        text = self.fill(instead).replace("\\\n", "")
        return [command for line in text.splitlines() if (command := re.sub(r"(^| +)# .*", "", line))]

    def fill(self, instead):
        text = self.text
        for old, new in dict(instead).items():
            assert old in text
            text = text.replace(old, str(new))
        return text


EXAMPLES = [
    Example(name_of(page), language, text)
    for page in PAGES
    for language, text in re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.DOTALL | re.MULTILINE)
    if language != "text"
]


def find(page, phrase):
    (found,) = (example for example in EXAMPLES if example.page == page and phrase in example.text)
    return found
