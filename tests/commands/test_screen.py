"""What the terminal says first, and what it leaves to --details."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from egoqa.commands.terminal import Terminal
from egoqa.harness.report.compare.comparison import comparison
from egoqa.harness.report.compare.tables import comparison_tables
from egoqa.harness.report.remarks import remarks
from egoqa.harness.report.run_tables import alerts, run_tables
from egoqa.harness.report.summary import Summary
from kit.commands import flags, prompt_text
from kit.results import made, questions
from kit.suites import CROSSED, saved

LATER = ("Setting ", "Blind baselines", "Answered", "by phase", "peak memory")


def words(text):
    return " ".join(text.split())


def height(result):
    """A line that is too long, such as a command with a path, wraps in the terminal."""
    return sum(-(-len(line) // 80) or 1 for line in result.output.splitlines())


def follow_last_line(egoqa, result):
    return egoqa(*shlex.split(result.output.splitlines()[-1].removeprefix("More: egoqa ")))


@pytest.fixture
def cli_run(egoqa, options):
    return lambda *more, task="egocross", **how: egoqa("run", task, *flags(options), "--out", "my run", *more, **how)


def test_a_run_ends_on_one_screen_that_leads_to_the_rest(cli_run, egoqa, server):
    result = cli_run("--method", "rd")
    assert height(result) <= 24 and not any(text in result.output for text in LATER)
    assert result.stdout.startswith("egocross (test): openai/stand-in, rd, 2 frames\n")
    assert "95% interval" in result.stdout and f"{server.calls} calls: " in result.stdout
    whole = cli_run("--method", "rd", "--details")
    assert all(text in whole.output for text in LATER)
    assert follow_last_line(egoqa, result).stdout == whole.stdout == egoqa("replay", "my run", "--details").stdout
    assert egoqa("score", "my run").stdout == egoqa("replay", "my run").stdout == result.stdout


@pytest.mark.parametrize("form", [["--json"], ["--format", "csv"], ["--format", "markdown"], ["--format", "latex"]])
def test_programs_get_everything_without_details(cli_run, form):
    cli_run()
    result = cli_run(*form)
    assert result.stdout == cli_run(*form, "--details").stdout and "--details" not in result.output
    assert "nparsed" in result.stdout


def test_an_unknown_bill_is_pointed_out(egoqa, data):
    printed = egoqa("run", "egocross", "--data", data, "--model", "openai/new", "--dry-run").stdout
    assert "cost unknown" in printed and "price unknown" in printed


def test_a_dry_run_gives_its_calls_and_cost(egoqa, data):
    arguments = "run", "egocross", "--data", data, "--model", "openai/gpt-4o", "--dry-run"
    result = egoqa(*arguments)
    assert height(result) <= 12 and "8 calls are not in the cache" in result.stdout and "cost $0." in result.stdout
    assert "Assumes" in result.stdout and "by phase" in egoqa(*arguments, "--details").stdout


def test_one_unparsed_reply_is_counted_and_listed_with_its_options(cli_run, egoqa, server):
    server.logprobs, replies = None, iter(["Hard to say."])
    server.reply = lambda body: next(replies, "Final Answer: A")
    printed = words(cli_run("--shuffles", 1, "--concurrency", 1).stdout)
    assert "1 unparsed" in printed and "`egoqa show 'my run' --status unparsed`" in printed
    listed = egoqa("show", "my run", "--status", "unparsed").stdout
    asked = prompt_text(server.bodies[0])
    shown = [line for line in asked.splitlines() if line[:2] in ("A:", "B:", "C:", "D:")]
    assert len(shown) == 4 and all(option in listed for option in shown) and "Hard to say." in listed
    assert "Read as" in egoqa("show", "my run", "--status", "unparsed", "--format", "csv").stdout


def test_a_score_that_guessing_could_give_is_pointed_out():
    samples = [*questions(40, answer="A")[:20], *questions(40, answer="B")[20:]]
    said = [[*alerts(Summary(made(samples, guess)), None)] for guess in ("C" * 40, "A" * 40, "A" * 20 + "B" * 20)]
    assert said == [
        ["The score is not clearly above chance (25.0%)."],
        ["The score is not clearly above always answering A (50.0%)."],
        [],
    ]


def test_the_screen_keeps_every_remark():
    run = made(questions(8), "AAAAAAAA", header={"remarks": ["A leak."], "replaced_answers": {"1": ["B"]}})
    _, scores, closing = run_tables(Summary(run), brief=True)
    assert "1 reference replaced" in scores.title and all(f"- {text}" in closing.notes for text in remarks(run))


def test_an_unreadable_judge_gets_its_advice_once(cli_run, server, without_metrics):
    server.reply = lambda body: "Lovely."
    printed = words(cli_run("--judge", "openai/judge", task="egocross-open", status=1).output)
    assert printed.count("--drop-judge") == 1 and "5 unreadable verdicts" in printed


def test_a_judged_run_fits_the_screen(cli_run, server, without_metrics):
    server.reply = lambda body: '{"pred": "yes", "score": 4}'
    result = cli_run("--judge", "openai/judge", task="egocross-open")
    assert height(result) <= 24 and "Judge openai/judge" in result.stdout and "Exact match 0.0%" in result.stdout


@pytest.mark.parametrize(("thinking", "advised"), [(None, False), ("none", False), ("high", True)])
def test_only_a_model_that_thinks_is_told_to_think_less(thinking, advised):
    cut = made(questions(2), "AA", thinking=thinking)
    cut.records[0] = replace(cut.records[0], status="truncated")
    [remark] = [text for text in remarks(cut) if "cut off" in text]
    assert "--max-tokens" in remark and ("--thinking" in remark) == advised


@pytest.mark.parametrize("task", ["egocross", "egocross-open"])
def test_a_predictions_file_gets_no_advice_on_running_a_model(egoqa, data, task, without_metrics):
    Path("p.json").write_text(json.dumps({str(n): "A" if n > 4 else "" for n in range(1, 9)}))
    printed = words(egoqa("score", "p.json", "--task", task, "--data", data, "--details").output)
    assert "no clear answer" in printed
    assert not any(text in printed for text in ("--prompts", "--max-tokens", "run again", "score RUN"))


def test_a_suite_of_seeds_has_a_line_for_each_row(egoqa, data, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    suite = saved(CROSSED.replace('domain = ["animal", "surgery"]', "temperature = 1.0") + "seed = [0, 1]\n")
    result = egoqa("suite", suite)
    lines = result.stdout.splitlines()
    assert max(map(len, lines)) <= 80 and not any(text in result.stdout for text in (*LATER, "seed="))
    assert [line.split()[0] for line in lines if "(2 seeds)" in line] == ["#1", "#2", "#3", "#4"]
    assert sum(line.startswith("#") for line in lines) == 4 + 4 + 3  # the costs, the scores and the tests
    assert "tests of 3 more pairs" in words(result.stdout)
    assert "Settings that differ" in egoqa("suite", suite, "--details").stdout


def test_a_row_that_goes_by_its_number_keeps_its_warning():
    whole, failed = (made(questions(4), "AAAA", model=f"a/{name * 60}") for name in "bc")
    failed.records[0] = replace(failed.records[0], status="error", error="HTTP 400", prediction=None, correct=False)
    _, scores, pairs, _ = comparison_tables(comparison([whole, failed]), brief=True)
    assert [row[0] for row in scores.texts] == ["#1", "#2 (incomplete)"] and pairs.texts[0][0] == "#2 (incomplete)"


def test_the_last_line_does_not_lose_the_grouping(cli_run):
    assert cli_run("--by", "type").output.endswith("For more, add --details.\n")


def test_seeds_lead_to_their_comparison(egoqa, options):
    result = egoqa("run", "egocross", *flags(options), "--temperature", 1, "--seeds", 2)
    assert "SD" in result.stdout and "Answered" not in result.stdout
    assert "Answered" in follow_last_line(egoqa, result).stdout


def test_remarks_do_not_list_every_run():
    def of(model, size, method):
        return made(questions(size), "A" * size, model=model, method=method, header={"remarks": [f"{model} is old."]})

    compared = comparison([of("a/b", 4, "rd"), of("a/b", 6, "icl"), of("a/c", 8, "rd"), of("a/c", 8, "icl")])
    assert compared.run_remarks() == ["a/b is old.", "a/c is old."]
    many = comparison([of(f"a/m{size}", size, "rd") for size in range(4, 10)])
    assert "share (5 of them have 5 to 9)" in many.remarks[0]


def test_a_note_is_said_once_for_all_rows(capsys):
    terminal = Terminal(once=True)
    for note in ("[1/2]", "It runs on the CPU.", "[2/2]", "It runs on the CPU."):
        terminal.note(note)
    assert capsys.readouterr().err == "[1/2]\nIt runs on the CPU.\n[2/2]\n"
