"""Comparing and viewing runs."""

from typing import Any

import click

from egoqa.commands import options, paper_table
from egoqa.harness.core.plural import counted

_sources = click.argument("sources", metavar="RUN|SUITE|PREDICTIONS...", nargs=-1, required=True, type=click.Path())
_task = click.option(
    "--task", help="The task of a predictions file, or the one to take from a suite's folder.  "
    "[default: the first run's, else egocross]",
)  # fmt: skip
_split = click.option("--split", help="The split of a predictions file.  [default: the first run's, else test]")
_seed = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed for the paired tests.")
_measure = click.option(
    "--measure", metavar="NAME", help="For open answers, what to test: accuracy, sim, rouge_l, meteor, "
    "'JUDGE accuracy' or 'JUDGE score'.  [default: a judge's accuracy, else sim]",
)  # fmt: skip


@click.command()
@_sources
@options.settings("data")
@_task
@_split
@_measure
@_seed
@click.option("--fold-seeds/--no-fold-seeds", default=True, help="Make one row of runs that differ only in --seed.")
@options.trust
@options.by
@paper_table.options
@options.output
def compare(sources: tuple[str, ...], style: str, as_json: bool, **given: Any) -> None:
    """Put runs side by side, and test whether their gaps are real.

    --data supplies the answers for predictions files and for runs that lack them, and checks those of the other runs.
    No run folder is changed.
    """
    from egoqa import api
    from egoqa.commands.terminal import print_result
    from egoqa.harness.report import comparison_paper
    from egoqa.harness.report.comparison_figures import Scope
    from egoqa.harness.report.comparison_tables import comparison_tables

    layout = paper_table.take_layout(given, style, as_json)
    result = api.compare(sources, **given)
    if layout:
        task = result["runs"][0]["settings"]["task"]
        comparison_paper.check_columns(layout.columns, {task: Scope.of(result)})
        paper_table.show(comparison_paper.paper_table({task: result}, layout), [result], style)
    else:
        print_result(result, comparison_tables(result), style, as_json)
    _require_complete([run["name"] for run in result["runs"] if not run["complete"]])


@click.command()
@_sources
@click.option("--out", default="report.html", type=click.Path(), metavar="FILE", show_default=True, help="The page.")
@options.settings("data", "support_data", "cache")
@click.option("--frames/--no-frames", default=True, help="Show thumbnails of what the model saw.")
@click.option(
    "--answers/--no-answers", default=True, help="Show reference answers, and the scores and prompts that reveal them."
)
@click.option(
    "--questions/--no-questions", default=True, help="Show each question. Without them the page has only the scores."
)
@click.option("--max-mb", type=float, default=30, metavar="X", show_default=True, help="Thumbnails shrink to fit this.")
@_task
@_split
@_measure
@_seed
@options.trust
def view(sources: tuple[str, ...], **given: Any) -> None:
    """Write one offline HTML page with scores, questions, replies and dialogues.

    Frames come from --data, or from where this machine read them for the run. To pass on a page about a gated dataset,
    make it with --no-questions for the scores, or with --no-frames and --no-answers for the runs' answers.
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
    _require_complete(page["incomplete"])


def _require_complete(incomplete: list[str]) -> None:
    from egoqa.errors import EgoqaError

    if incomplete:
        raise EgoqaError(f"{', '.join(incomplete)} {'is' if len(incomplete) == 1 else 'are'} incomplete")


COMMANDS: list[click.Command] = [compare, view]
