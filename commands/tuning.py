"""Writing a routes file."""

import click

from egoqa.commands import options


@click.command(cls=options.Command)
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=click.Path())
@click.option("--out", type=click.Path(), default="routes.toml", show_default=True, metavar="FILE", help="To write.")
@click.option("--measure", metavar="NAME", help="The score to choose by.  [default: as for `egoqa compare`]")
@options.trust
@options.output
def tune(
    folders: tuple[str, ...], out: str, measure: str | None, trust: tuple[str, ...], style: str, as_json: bool
) -> None:
    """Choose the best method for each question type.

    Reads runs that were made with --split support, and writes a routes file for --method route.

    \b
    Example:
      egoqa tune runs/support-zero-shot runs/support-rd --out routes.toml
    """
    from egoqa.api.tuning import tune
    from egoqa.commands.terminal import print_result, tell
    from egoqa.harness.report.tuning import tuning_table

    tuned = tune(folders, out, measure=measure, trust=trust)
    print_result(tuned, [tuning_table(tuned)], style, as_json)
    tell(f"Wrote {tuned['path']}. Use it with --method route -M routes={tuned['path']}")
