"""The manual's examples, run as written but for the model, which is the loopback server's."""

import re
from pathlib import Path

import pytest

from egoqa import api
from egoqa.cli import cli
from kit.docs import ROOT, blocks, commands
from kit.reference import reference

TRUSTED = ["describe:Describe", "notes_method:Notes", "kitchen_task:Kitchen"]
MANUAL = [page for page in sorted(ROOT.glob("docs/*.md")) if page.name != "commands.md"]
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_page_opens_on_a_command_and_its_output(page):
    assert re.search(r"```sh\n[^`]+```\n\n```text\n", page.read_text().partition("\n## ")[0])


@pytest.mark.parametrize("page", ["own-data.md", "video.md", "scoring.md", "runs.md", "comparing.md"])
def test_the_opening_output_is_what_the_command_prints(egoqa, page):
    (_, script), (_, shown), *_ = blocks(ROOT / "docs" / page)
    *_, last = (egoqa(*words[1:]) for words in commands(script))
    printed = [line.rstrip() for line in last.stdout.splitlines()]
    assert printed and printed == [line for line in shown.splitlines() if line in printed][: len(printed)]


@pytest.mark.parametrize(
    ("page", "unless", "made"),
    [("runs.md", [], "paper.zip"), ("cache.md", [], "shared.jsonl"), ("methods.md", [], "tuned.toml"),
     ("suites.md", ["egocross-hosted"], "runs/frames/suite.json"), ("extending.md", ["runs/mine"], "describe.zip")],
)  # fmt: skip
def test_a_page_runs(follow, server, page, unless, made):
    server.logprobs = lambda body: {"A": -0.5, "Yes": -1.0}
    follow(page, unless)
    assert Path(made).exists()
    assert all(api.replay(run.parent, trust=TRUSTED).ok for run in Path("runs").glob("*/run.json"))


def test_the_python_page_runs(follow, server):
    follow("python-api.md")
    assert server.calls == 2 * 32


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
