"""The manual's examples, run as written but for the model, which is the loopback server's."""

import re
from pathlib import Path

import pytest

from egoqa.cli import cli
from kit.docs import MODEL, ROOT, blocks, commands
from kit.reference import reference

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(("page", "calls"), [("testing.md", 24), ("extending.md", 16 + 12), ("python-api.md", 8)])
def test_examples_run(follow, server, page, calls):
    follow(page, unless="runs/mine")  # that run has a model of its own, and a test of its own
    assert server.calls == calls


def test_the_suites_page_runs(follow):
    follow("suites.md", model=MODEL, unless="--budget")  # that command would call Google
    assert Path("frames.toml").exists()


def test_the_prompts_example_is_accepted(run):
    Path("prompts.toml").write_text(
        next(text for language, text in blocks(ROOT / "docs/prompts.md") if language == "toml")
    )
    assert len(run(prompts="prompts.toml", method="rd").header.templates) == 3


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in (words for language, text in blocks(page) if language == "sh" for words in commands(text)):
        command, arguments = cli, words[1:]
        while words[0] == "egoqa" and hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        if command is not cli:
            command.make_context(command.name, arguments[: arguments.index(">")] if ">" in arguments else arguments)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)(?:#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
