"""Running a suite."""

from typing import Any

import click

from egoqa.commands import options, paper_table, screen
from egoqa.commands.screen import BRIEF

_PER_ROW = (
    "task",
    "model",
    "method",
    "method_option",
    "adapter",
    "revision",
    "dialogues",
    "dialogue_tokens",
    "dialogue_keep",
    "out",
    "option_numbers",
)


@click.command(cls=options.Command)
@click.argument("name", metavar="[NAME|FILE.toml]", required=False)
@click.option("--swap", multiple=True, metavar="OLD=NEW", help="Use another model or judge. May be repeated.")
@click.option("--successors", is_flag=True, help="Swap each model that is or will be shut down for its successor.")
@click.option("--only", multiple=True, metavar="TEXT", help="Only rows whose name has this. May be repeated.")
@click.option(
    "--train-option", multiple=True, metavar="NAME=VALUE",
    help="An option of `egoqa train` for every row that trains, as in limit=8. May be repeated.",
)  # fmt: skip
@click.option("--out", type=click.Path(), metavar="DIR", help="Where the runs go.  [default: runs/NAME]")
@options.settings(without=_PER_ROW)
@options.dry_run
@paper_table.options
@screen.output
def suite(name: str | None, dry_run: bool, style: str, as_json: bool, **given: Any) -> None:
    """Run a suite of runs and compare them.

    Without a name, lists the shipped suites and the papers' tables that they give. Settings given here apply to every
    row that they suit.

    \b
    Examples:
      egoqa suite frames.toml --dry-run
      egoqa suite egocross-open-weight --data data/egocross
    """
    from egoqa import suites
    from egoqa.commands.terminal import Terminal, print_result, tell, tell_more
    from egoqa.errors import EgoqaError
    from egoqa.suites import tables
    from egoqa.suites.running import SuiteStopped, carry_out

    if name is None:
        print_result(suites.shipped(), [tables.shipped_table()], style, as_json)
        return
    terminal, layout = Terminal(once=True), paper_table.take_layout(given, style, as_json)
    given |= {
        "swap": _pairs(given["swap"], "--swap", "write OLD=NEW, each as provider/name"),
        "train_option": _pairs(given["train_option"], "--train-option", "write NAME=VALUE"),
        "columns": layout.columns if layout else (),
        "watcher": terminal,
    }
    if dry_run:
        estimate = suites.estimate_suite(name, **given)
        print_result(estimate, tables.estimate_tables(estimate), style, as_json)
        return
    stop = None
    try:
        result = carry_out(name, **given)
    except SuiteStopped as error:
        outline, stop = error.result, error
        if as_json:
            print_result(outline, [], style, as_json)
    else:
        outline = result.outline
        if layout:
            paper_table.show(tables.suite_paper_table(result, layout), result.comparisons.values(), style)
        else:
            print_result(result.to_json(), tables.suite_tables(result, style == BRIEF), style, as_json)
    terminal.tell_spent(outline["new_calls"], outline["new_usd"], style)
    tell(f"The runs are in {outline['folder']}")
    if stop:
        raise stop
    if not layout:
        tell_more(style)
    if not outline["complete"]:
        # Replies that cannot be used are cached, so asking again would not change them.
        runs = [entry.run for compared in result.comparisons.values() for entry in compared.runs]
        hopeless = all(run.failed_stages or run.header.damaged for run in runs if not run.complete)
        raise EgoqaError("the result is incomplete" + "; the same command tries the rest again" * (not hopeless))


def _pairs(texts: tuple[str, ...], option: str, advice: str) -> dict[str, str]:
    if any("=" not in text for text in texts):
        raise click.BadParameter(advice, param_hint=option)
    return dict(text.split("=", 1) for text in texts)
