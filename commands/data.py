"""Tasks and their data."""

import os
from typing import Any

import click

from egoqa.commands import options
from egoqa.errors import by_kind
from egoqa.harness.core.plural import counted


@click.command()
@options.output
def tasks(style: str, as_json: bool) -> None:
    """List the tasks and methods.

    \b
    Example:
      egoqa tasks --json
    """
    from egoqa import api
    from egoqa.commands.terminal import print_result
    from egoqa.harness.methods import METHODS
    from egoqa.harness.report.table import Table

    found = api.list_tasks()
    listing = {
        name: {"summary": task.summary, "version": task.version, "splits": task.splits, "types": task.question_types}
        for name, task in found.items()
    }
    table = Table(
        "Tasks",
        ["Task", "Splits", "About"],
        [[name, ", ".join(task.splits), task.summary] for name, task in found.items()],
        [f"Methods: {', '.join(METHODS.names())}. --json also lists domains and question types."],
    )
    print_result({"tasks": listing, "methods": METHODS.names()}, [table], style, as_json)


@click.group()
def data() -> None:
    """Download, check or clean a dataset."""


@data.command()
@click.argument("task")
@click.option("--data", "folder", type=click.Path(), metavar="DIR", help="Where it goes.  [default: your data folder]")
@click.option("--yes", "-y", is_flag=True, help="Agree to a large download.")
def download(task: str, folder: str | None, yes: bool) -> None:
    """Download all of a dataset. A run without --data fetches only what it needs.

    \b
    Example:
      egoqa data download egocross --data data/egocross
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, tell

    place = api.download_data(task, folder, yes=yes, watcher=Terminal())
    tell(f"The data is in {place}. Next: egoqa data check {task}" + (f" --data {folder}" if folder else ""))


@data.command(cls=options.Command)
@click.argument("task")
@click.option("--data", "folder", type=click.Path(), metavar="DIR", help="[default: data/TASK, else the download]")
@options.settings("support_data")
@click.option("--split", help="The split to check.  [default: all of them]")
@click.option("--all", "every", is_flag=True, help="List every problem, and not only the first few of each kind.")
@options.output
def check(task: str, folder: str | None, every: bool, style: str, as_json: bool, **settings: Any) -> None:
    """Find faulty rows, and clips or frames that cannot be read.

    \b
    Example:
      egoqa data check table --data my-clips
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_result, tell
    from egoqa.harness.report.formats import plain

    found = api.load_task(task)
    if not folder and (os.path.exists(f"data/{task}") or (not found.origin and found.definition is None)):
        folder = f"data/{task}"
    result = api.check_data(task, data=folder, watcher=Terminal(), **settings)
    summary = {"problems": result.problems, "lengths": result.lengths}
    print_result(summary, result.tables, style, as_json)
    if result.problems:
        for problem in [] if as_json else result.problems if every else by_kind(result.problems, "; --all lists them"):
            click.echo(plain(problem), err=style != "text")
        tell(result.advice)
        raise api.EgoqaError(counted(len(result.problems), "problem"))


@data.command(cls=options.Command)
@click.argument("task")
@click.option("--data", required=True, type=click.Path(), metavar="DIR", help="The dataset as it was released.")
@click.option("--out", required=True, type=click.Path(), metavar="DIR", help="Where to write the cleaned files.")
def clean(task: str, data: str, out: str) -> None:
    """Write a corrected copy of a dataset, and a list of the changes.

    Only QaEgo4D has one, which is known as QaEgo4Dv2.

    \b
    Example:
      egoqa data clean qaego4d --data data/qaego4d --out data/qaego4d-v2
    """
    from egoqa import api
    from egoqa.commands.terminal import print_result

    print_result(None, [api.clean_data(task, data, out)])
