"""The manual's links lead somewhere, and its commands are ones that the program takes."""

import re
import shlex

import click
import pytest

from laneproof.cli.main import cli
from laneproof.definitions.suite import BUILT_IN

PAGES = [BUILT_IN / "README.md", *sorted((BUILT_IN / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.name == "README.md" or page.parent.name == "guides"]


def name(page):
    return str(page.relative_to(BUILT_IN))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_the_commands_of_a_guide_parse(page):
    blocks = re.findall(r"(?s)```(?:sh|console)\n(.*?)```", page.read_text())
    text = "".join(blocks).replace("\\\n", "")
    for variable, value in re.findall(r'(?m)^(?:\$ )?(\w+)="?([^"\n]+)', text):
        text = text.replace(f"${variable}", value) if variable != "status" else text
    lines = re.findall(r"(?m)^(?:\$ (?:.*\| )?)?laneproof ([^|\n]+)", text)
    assert lines
    for words in map(shlex.split, lines):
        command = cli
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context("laneproof", words)
