"""Listing saved runs, looking into them, and comparing them."""

from pathlib import Path
from typing import Any

import click

from egoqa.commands import options, paper_table, screen
from egoqa.harness.core.plural import counted

sources_option = click.argument(
    "sources", metavar="RUN|SUITE|PREDICTIONS...", nargs=-1, required=True, type=click.Path()
)
task_option = click.option(
    "--task", help="The task of a predictions file, or the one to take from a suite's folder.  "
    "[default: the first run's, else egocross]",
)  # fmt: skip
split_option = click.option("--split", help="The split of a predictions file.  [default: the first run's, else test]")
_seed = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed for the paired tests.")
fold_seeds_option = click.option(
    "--fold-seeds/--no-fold-seeds", default=True, help="Make one row of runs that differ only in --seed."
)
_baseline = click.option(
    "--baseline", metavar="NAME", help="The run to test the others against, by its name or folder.  "
    "[default: the first one given; of a folder of runs, the plainest]",
)  # fmt: skip
measure_option = click.option(
    "--measure", metavar="NAME", help="For open answers, what to test: accuracy, sim, rouge_l, meteor, "
    "'JUDGE accuracy' or 'JUDGE score'.  [default: a judge's accuracy, else sim]",
)  # fmt: skip


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path())
@click.argument("question", metavar="[ID]", required=False)
@click.option(
    "--status",
    type=click.Choice(["answered", "unparsed", "truncated", "blocked", "error"]),
    help="List only the replies with this status.",
)
@click.option("--details", is_flag=True, help="Print all of the run's tables instead of its replies.")
@options.output
def show(folder: str, question: str | None, status: str | None, details: bool, style: str, as_json: bool) -> None:
    """Print a question's prompt and reply, or list a run's replies.

    With an ID: the exact prompt, each step of the method, the reply, and how it was read.

    \b
    Examples:
      egoqa show runs/rd --details
      egoqa show runs/rd --status unparsed
      egoqa show runs/rd 17
    """
    from egoqa import api
    from egoqa.commands.terminal import print_result, print_text
    from egoqa.harness.report.run_tables import run_tables
    from egoqa.harness.report.summary import Summary
    from egoqa.harness.report.transcript import reply_table

    if details and (question is not None or status):
        raise click.UsageError("--details is about the whole run; leave out the ID and --status")
    if question is not None and (status or as_json or style != "text"):
        raise click.UsageError("--status, --format and --json are for the list of replies; leave out the ID")
    run = api.read_run(folder)
    if question is not None:
        print_text(api.show(run, question))
    elif details:
        summary = Summary(run)
        print_result(summary.to_json(), run_tables(summary), style, as_json)
    else:
        records = [record.to_json() for record in run.records if status in (None, record.status)]
        table = reply_table(run, status, with_options=status == "unparsed" and style == "text")
        print_result({"records": records}, [table], style, as_json)


@click.command()
@click.argument("directory", metavar="[DIR]", type=click.Path(path_type=Path), default="runs")
@options.output
def runs(directory: Path, style: str, as_json: bool) -> None:
    """List the runs under a folder, by default runs/.

    \b
    Example:
      egoqa runs
    """
    from egoqa import api
    from egoqa.commands.terminal import print_result
    from egoqa.harness.core.files import user_path
    from egoqa.harness.report.listing import listing_table

    found = api.list_runs(directory)
    print_result({"runs": found}, [listing_table(found, user_path(directory))], style, as_json)


@click.command(cls=options.Command)
@sources_option
@options.settings("data", "protocol")
@task_option
@split_option
@_baseline
@measure_option
@_seed
@fold_seeds_option
@options.trust
@options.by
@paper_table.options
@screen.output
def compare(
    sources: tuple[str, ...], by: str | None, seed: int, measure: str | None, style: str, as_json: bool, **given: Any
) -> None:
    """Put runs side by side, and test whether their gaps are real.

    --data supplies the answers for predictions files and for runs that lack them, and checks those of the other runs.
    No run folder is changed.

    \b
    Examples:
      egoqa compare runs/zero-shot runs/rd
      egoqa compare runs --table --format latex
    """
    from egoqa.api.findings import open_runs
    from egoqa.commands.terminal import Terminal, print_result, tell_more
    from egoqa.harness.report.compare import paper
    from egoqa.harness.report.compare.comparison import comparison
    from egoqa.harness.report.compare.tables import comparison_tables

    layout = paper_table.take_layout(given, style, as_json)
    compared = comparison(*open_runs(sources, None, watcher=Terminal(), **given), by=by, seed=seed, measure=measure)
    if layout:
        paper_table.show(paper.table_of(compared, layout), [compared], style)
    else:
        print_result(compared.to_json(), comparison_tables(compared, style == screen.BRIEF), style, as_json)
        tell_more(style)
    require_complete(compared.incomplete)


@click.command(cls=options.Command)
@sources_option
@click.option("--out", default="report.html", type=click.Path(), metavar="FILE", show_default=True, help="The page.")
@options.settings("data", "support_data", "protocol", "cache")
@click.option("--frames/--no-frames", default=True, help="Show thumbnails of what the model saw.")
@click.option(
    "--answers/--no-answers", default=True, help="Show reference answers, and the scores and prompts that reveal them."
)
@click.option(
    "--questions/--no-questions", default=True, help="Show each question. Without them the page has only the scores."
)
@click.option("--max-mb", type=float, default=30, metavar="X", show_default=True, help="Thumbnails shrink to fit this.")
@task_option
@split_option
@_baseline
@measure_option
@_seed
@fold_seeds_option
@options.trust
def view(sources: tuple[str, ...], **given: Any) -> None:
    """Write one offline HTML page with scores, questions and replies.

    Frames come from --data, or from where this machine read them for the run. To pass on a page about a gated dataset,
    make it with --no-questions for the scores, or with --no-frames and --no-answers for the runs' answers.

    \b
    Example:
      egoqa view runs --out report.html
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, tell

    page = api.view(sources, watcher=Terminal(), **given)
    for note in page["notes"]:
        tell(note)
    contents = (
        f"{counted(page['questions'], 'question')}, {counted(page['frames'], 'frame')}, {page['bytes'] / 1e6:.1f} MB"
    )
    tell(f"Wrote {page['path']}: {contents}")
    require_complete(page["incomplete"])


def require_complete(incomplete: list[str]) -> None:
    from egoqa.errors import EgoqaError

    if incomplete:
        raise EgoqaError(f"{', '.join(incomplete)} {'is' if len(incomplete) == 1 else 'are'} incomplete")
