"""Making runs, and scoring, packing, replaying and submitting them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from egoqa.commands import options, screen
from egoqa.commands.screen import BRIEF
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.plural import counted

if TYPE_CHECKING:
    from egoqa.commands.terminal import Terminal
    from egoqa.harness.report.summary import Summary
    from egoqa.harness.runs.record import Run

_MISSES_SHOWN = 3


@click.command(cls=options.Command)
@click.argument("task")
@options.settings(without=("task", "option_numbers"), required=("model",))
@options.dry_run
@click.option(
    "--show", metavar="ID", help="With --dry-run, print this question's prompt instead of the estimate.",
    cls=options.Flag, heading="Common options",
)  # fmt: skip
@click.option(
    "--embed", is_flag=True, help="With --dry-run, compute local embeddings, to see which frames they choose.",
    cls=options.Flag, heading="Frames",
)  # fmt: skip
@click.option(
    "--seeds", type=click.IntRange(2, 100), metavar="N", cls=options.Flag, heading="Common options",
    help="Make N runs, from --seed on and each with its own order of examples, and report their mean and spread.",
)  # fmt: skip
@options.trust
@options.by
@screen.output
def run(
    task: str, dry_run: bool, show: str | None, embed: bool, seeds: int | None, by: str | None, style: str,
    as_json: bool, **settings: Any,
) -> None:  # fmt: skip
    """Run a model on a task, or resume the run. `egoqa tasks` lists the tasks.

    \b
    Examples:
      egoqa run egocross --data data/egocross --model hf/Qwen/Qwen3-VL-4B-Instruct --method rd
      egoqa run egoschema --model gemini/gemini-3.8-flash --dry-run
      egoqa run table --data my-clips --model openai/gpt-6-luna --limit 20 --budget 2
    """
    from egoqa import api
    from egoqa.api.running import make_estimate
    from egoqa.commands.terminal import Terminal, print_result, print_text, tell_more
    from egoqa.harness.report.run_tables import estimate_tables

    terminal = Terminal()
    if embed and not dry_run:
        raise click.UsageError("--embed needs --dry-run")
    if seeds:
        if show is not None:
            raise click.UsageError("--show prints one prompt, so give it one --seed instead of --seeds")
        from egoqa.commands.seeds import run_seeds

        run_seeds(task, seeds, settings, dry_run, embed, by, style, as_json)
    elif show is not None:
        if not dry_run:
            raise click.UsageError("--show needs --dry-run. For a run that has been made, use `egoqa show RUN ID`")
        print_text(api.preview(task, show, embed=embed, watcher=terminal, **settings))
    elif dry_run:
        trust = settings.pop("trust")
        estimate = make_estimate(task, settings, embed, trust, terminal)
        print_result(estimate.to_json(), estimate_tables(estimate, style == BRIEF), style, as_json)
        tell_more(style)
    else:
        _report(lambda: api.run(task, watcher=terminal, **settings), terminal, by, style, as_json)


@click.command(cls=options.Command)
@click.argument("source", metavar="RUN|PREDICTIONS", type=click.Path())
@click.option("--task", help="The task of a predictions file.  [default: egocross]")
@click.option("--out", type=click.Path(), metavar="RUN", help="Save a predictions file's scores as a run folder.")
@click.option("--column", metavar="NAME", help="Where a predictions file has its predictions, if that is unclear.")
@click.option("--partial", is_flag=True, help="Score a predictions file only on the questions that it has rows for.")
@click.option("--drop-judge", multiple=True, metavar="PROVIDER/NAME", help="Take a judge or the reader out of the run.")
@options.settings("data", "support_data", "split", "domain", "type", "limit", "clean", "protocol", "prompts")
@options.settings("judge", "reader", "option_numbers", "update_answers", "base_url", "api_key_env", "cache")
@options.settings("concurrency", "rpm", "timeout", "batch", "vllm_args", "offline", "budget", "yes", "prices")
@options.trust
@options.by
@screen.output
def score(source: str, by: str | None, style: str, as_json: bool, **settings: Any) -> None:
    """Score a run's saved replies, or a predictions file.

    --data adds answers that were obtained later, and --judge adds judges. A run folder is updated with both.
    A suite's folder stands for each of its runs.

    \b
    Examples:
      egoqa score runs/open --judge openai/gpt-6-luna --budget 2
      egoqa score theirs.csv --task egoschema
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal
    from egoqa.harness.money.spending import Spending

    terminal = Terminal()
    folders = _runs_in(source, settings["task"], as_json)
    settings |= {"task": None} if folders != [source] else {}
    spending = Spending(settings["budget"], bool(settings["yes"]), terminal)

    def score_one(folder: str) -> None:
        _report(
            lambda: api.score(folder, watcher=terminal, spending=spending, **settings), terminal, by, style, as_json
        )

    _for_each(folders, score_one)


@click.command()
@click.argument("sources", metavar="RUNS...", type=click.Path(), nargs=-1, required=True)
@click.option("--out", type=click.Path(), metavar="FILE", default="paper.zip", show_default=True, help="The zip.")
@click.option("--include", multiple=True, type=click.Path(), metavar="FILE", help="Add a file that your code reads.")
@click.option("--allow", multiple=True, metavar="TEXT", help="Keep a name, path or address that starts with this.")
@options.trust
def pack(sources: tuple[str, ...], out: str, **choices: Any) -> None:
    """Write one zip with which a reviewer can check runs.

    RUNS are run folders, folders of runs or suites' folders. The zip has the runs and your own methods and tasks,
    without your servers' addresses, your paths or your user name.

    \b
    Example:
      egoqa pack runs --out paper.zip
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_text
    from egoqa.harness.core.sizes import bytes_text

    made = api.pack(sources, out, watcher=Terminal(), **choices)
    print_text("\n".join([f"Wrote {out} ({bytes_text(made['bytes'])}).", *made["contents"], *made["notes"]]))


@click.command()
@click.argument("sources", metavar="RUNS...", type=click.Path(), nargs=-1, required=True)
@click.option("--data", type=click.Path(), metavar="DIR", help="Also check the questions, clips and answers.")
@options.trust
@options.by
@screen.output
def replay(
    sources: tuple[str, ...], data: str | None, trust: tuple[str, ...], by: str | None, style: str, as_json: bool
) -> None:
    """Rebuild runs' prompts and check their records.

    Needs no frames, cache, weights or key. One run gets its tables. A pack, a folder of runs or several runs get a
    line each, and PACK/NAME is one run of a pack. With --by, each run of a folder gets its tables.

    \b
    Examples:
      egoqa replay runs/rd
      egoqa replay paper.zip
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_result, print_text, tell
    from egoqa.harness.core.files import user_path
    from egoqa.harness.report.table import NOTHING, Table, count, percent
    from egoqa.harness.runs.packs import unpacked
    from egoqa.harness.runs.reading import is_run

    if by or (len(sources) == 1 and is_run(unpacked(user_path(sources[0])))):
        folders = [folder for source in sources for folder in _runs_in(source, None, as_json)]
        _for_each(folders, lambda folder: _replay(folder, data, trust, by, style, as_json))
        return
    found = api.replay_all(sources, data=data, trust=trust, watcher=Terminal())
    table = Table("Replayed runs", ["Run", "Questions", "Measure", "Score", "Result"], [
        [r["name"], count(r["questions"]) if r["task"] else NOTHING, r["measure"] or "-", percent(r["score"]),
         r["result"]] for r in found["runs"]
    ])  # fmt: skip
    print_result(found, [table], style, as_json)
    (tell if as_json or style not in ("text", BRIEF) else print_text)("\n".join([*found["notes"], found["verdict"]]))
    if not found["ok"]:
        raise click.exceptions.Exit(1)


def _replay(folder: str, data: str | None, trust: tuple[str, ...], by: str | None, style: str, as_json: bool) -> None:
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_result, tell, tell_more
    from egoqa.harness.report.remarks import reading_remark
    from egoqa.harness.report.run_tables import run_tables
    from egoqa.harness.report.summary import Summary

    result = api.replay(folder, data=data, trust=trust, watcher=Terminal())
    faults = result.misses + result.differences
    summary = Summary(result.run, by)
    if remark := reading_remark(result.today):
        summary.remarks.insert(0, f"{remark} The scores here are the saved ones.")
    if as_json or not faults:
        today = (Summary(result.today, by) if result.today.as_saved else summary).to_json()
        found: dict[str, Any] = {"misses": result.misses, "differences": result.differences, "changes": result.changes}
        found["today"] = {name: today[name] for name in ("accuracy", "measures")}
        print_result(summary.to_json() | found, run_tables(summary, style == BRIEF), style, as_json)
    for fault in faults[:_MISSES_SHOWN]:
        tell(fault)
    if faults:
        misses = counted(len(result.misses), "miss", "misses")
        raise api.EgoqaError(f"the replay has {misses} and {counted(len(result.differences), 'difference')}")
    agreement = f" and agrees with {data}" if data else ""
    if result.changes:
        tell(f"An earlier egoqa made this run. This one differs in {counted(len(result.changes), 'place')}, such as:")
        tell("\n".join(result.changes[:_MISSES_SHOWN]))
    verdict = "the run is as it was saved" if result.changes else "every record matches"
    tell(f"Replayed {counted(len(result.run.calls), 'call')}; {verdict}{agreement}.")
    tell_more(style, *([] if by else ["show", folder]))
    if not result.ok:
        raise api.EgoqaError("the run is incomplete")


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path())
@click.option("--template", type=click.Path(), metavar="FILE", help="EgoCross's submission_template.json.")
@click.option("--out", type=click.Path(), metavar="FILE", help="The file to write.  [default: the task's]")
@click.option("--allow-missing", is_flag=True, help="Accept a run with missing or failed questions.")
@click.option("--filler", metavar="LETTER", help="Put this letter where there is no answer, instead of a blank.")
@options.trust
def submit(
    folder: str, template: str | None, out: str | None, allow_missing: bool, filler: str | None, trust: tuple[str, ...]
) -> None:
    """Write a run's file for its benchmark's leaderboard.

    \b
    Example:
      egoqa submit runs/rd --template submission_template.json
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, tell

    choices: dict[str, Any] = {"allow_missing": allow_missing, "filler": filler, "trust": trust}
    if blank := api.submit(folder, template, out, watcher=Terminal(), **choices):
        fate = f"filled with {filler.upper()}" if filler else "left blank"
        tell(f"{counted(len(blank), 'question')} with no answer, {fate}: {', '.join(blank)}")


def _runs_in(source: str, task: str | None, as_json: bool) -> list[str]:
    """The runs in a suite's folder, or else what was named."""
    from egoqa.harness.core.files import user_path
    from egoqa.harness.runs.finding import every_run_in
    from egoqa.harness.runs.reading import is_run

    if not (path := user_path(source)).is_dir() or is_run(path):
        return [source]
    if as_json:
        raise click.UsageError(f"--json prints one run, and {source} is a folder of runs; name one, or use `compare`")
    return [str(found.folder) for found in every_run_in(path, task)]


def _for_each(folders: list[str], work: Callable[[str], None]) -> None:
    """One run's fault does not keep the others from being done."""
    from egoqa.commands.terminal import tell

    failed = []
    for folder in folders:
        if len(folders) > 1:
            tell(f"\n{folder}:")
        try:
            work(folder)
        except EgoqaError as error:
            if len(folders) == 1 or isinstance(error, Stopped):
                raise
            tell(f"Error: {error}")
            failed.append(folder)
    if failed:
        raise EgoqaError(f"{len(failed)} of the {len(folders)} runs had a fault: {', '.join(failed)}")


def _report(make: Callable[[], "Run"], terminal: "Terminal", by: str | None, style: str, as_json: bool) -> None:
    from egoqa import api
    from egoqa.commands.terminal import print_result, tell, tell_more
    from egoqa.harness.engine.execution import Interrupted
    from egoqa.harness.report.run_tables import run_tables
    from egoqa.harness.report.summary import Summary

    stop = None
    try:
        made = make()
    except Interrupted as error:
        made, stop = error.run, error
    summary = Summary(made, by)
    if as_json or not stop:
        print_result(summary.to_json(), run_tables(summary, style == BRIEF), style, as_json)
    terminal.tell_spent(made.spent.calls, summary.new_usd, style)
    if made.folder:
        tell(f"The run is in {made.folder}")
    if stop:
        raise stop
    tell_more(style, *(["show", str(made.folder)] if made.folder and not by else []))
    if not made.complete:
        raise api.EgoqaError(f"the result is incomplete{_advice(summary)}")


def _advice(summary: "Summary") -> str:
    made = summary.run
    if made.failed_stages:
        return f": {made.failed_stages[0]}"
    if made.header.damaged:
        return f": {counted(len(made.header.damaged), 'question was', 'questions were')} skipped for damaged files"
    if (reader := made.header.reader) and any(record.error and record.trials for record in made.records):
        return f"; the same command with --reader {reader.model} asks for the missing readings"
    if summary.overall.status["error"]:
        if made.header.predictions_from:
            return "; --partial scores a predictions file on the questions that it has rows for"
        return "; `egoqa run` with the same options asks again for failed calls"
    judges = [name for name, verdicts in summary.verdicts.items() if verdicts.status["error"]]
    source = "RUN" if made.folder else "FILE"
    return f"; `egoqa score {source} --judge {judges[0]}` asks for the missing verdicts" if judges else ""
