"""The cache's commands."""

import sys
from typing import Any

import click

from egoqa.commands import options
from egoqa.harness.core.plural import counted

_CONFLICTS_SHOWN = 10


@click.group()
def cache() -> None:
    """Inspect, prune, repair, export or import the cache."""


@cache.command(cls=options.Command)
@options.settings("cache", "prices")
@options.output
def info(cache: str | None, prices: str | None, style: str, as_json: bool) -> None:
    """Show each model's calls, size, dates and cost.

    \b
    Example:
      egoqa cache info
    """
    from egoqa.api.caches import cache_info
    from egoqa.commands.terminal import Terminal, print_result
    from egoqa.harness.report.holdings import holdings_table

    about = cache_info(cache, prices=prices, watcher=Terminal())
    print_result(about, [holdings_table("Cache", about)], style, as_json)


@cache.command(cls=options.Command)
@click.option("--model", multiple=True, metavar="NAME", help="A model as `cache info` names it. May be repeated.")
@click.option("--older-than", type=float, metavar="DAYS", help="Calls made more than this many days ago.")
@click.option(
    "--status", multiple=True, metavar="STATUS", help="complete, truncated, blocked or empty. May be repeated."
)
@click.option("--frames", is_flag=True, help="Remove the decoded video frames, and no calls.")
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@options.settings("cache", "prices")
@options.output
def prune(frames: bool, dry_run: bool, yes: bool, style: str, as_json: bool, **given: Any) -> None:
    """Remove chosen calls, or the decoded video frames.

    It finds the calls that meet all the conditions given, shows what they cost, and asks before it removes them.

    \b
    Example:
      egoqa cache prune --model openai/gpt-6-luna --older-than 30
    """
    from egoqa.api.caches import cache_prune
    from egoqa.commands.terminal import Terminal, print_result, tell
    from egoqa.errors import EgoqaError
    from egoqa.harness.report.formats import render
    from egoqa.harness.report.holdings import holdings_table, size_cell

    def confirm(found: dict[str, Any]) -> bool:
        if frames:  # they cost only time to make again
            size = size_cell(found["frames_bytes"]).text
            tell(f"{'Would remove' if dry_run else 'Removing'} {size} of decoded frames.")
            return not dry_run
        table = holdings_table("To remove", found)
        if as_json:  # stdout is for the one JSON object
            tell(render([table], "markdown"))
        else:
            print_result(found, [table], style)
        if dry_run or yes:
            return not dry_run
        question = f"Remove {counted(found['calls'], 'call')}? A run that needs them will make them again."
        return sys.stdin.isatty() and click.confirm(question, err=True)

    result = cache_prune(frames=frames, confirm=confirm, watcher=Terminal(), **given)
    if as_json:
        print_result(result, [], style, as_json)
    if frames:
        return
    if not result["calls"]:
        tell("No call meets these conditions.")
    elif result["removed"]:
        tell(f"Removed {counted(result['removed'], 'call')}.")
    elif not dry_run:
        raise EgoqaError("nothing was removed, since that was not agreed to. To go on, give --yes")


@cache.command(cls=options.Command)
@options.settings("cache")
def verify(cache: str | None) -> None:
    """Check the database and every entry's checksum.

    \b
    Example:
      egoqa cache verify
    """
    from egoqa.api.caches import cache_verify
    from egoqa.cache.database import REPAIR_HINT
    from egoqa.commands.terminal import Terminal
    from egoqa.errors import EgoqaError, InputError

    if problems := cache_verify(cache, watcher=Terminal()):
        raise EgoqaError(f"{InputError(problems, more='')}\n{REPAIR_HINT}")
    click.echo("The cache is sound.")


@cache.command(cls=options.Command)
@options.settings("cache")
def repair(cache: str | None) -> None:
    """Rebuild a damaged cache from its intact entries.

    \b
    Example:
      egoqa cache repair
    """
    from egoqa.api.caches import cache_repair
    from egoqa.commands.terminal import Terminal, tell

    if result := cache_repair(cache, watcher=Terminal()):
        tell(f"Recovered {counted(result.calls, 'call')}. The damaged database is kept as {result.damaged_copy}")
        tell("To get back any that were lost, run `egoqa cache import` on your run folders and exports.")
    else:
        tell("The cache is sound, so nothing was changed.")


@cache.command(cls=options.Command)
@click.argument("out", metavar="FILE", type=click.Path())
@options.settings("cache")
def export(out: str, cache: str | None) -> None:
    """Write every call to a sorted JSON Lines file.

    \b
    Example:
      egoqa cache export calls.jsonl
    """
    from egoqa.api.caches import cache_export
    from egoqa.commands.terminal import Terminal, tell

    cache_export(out, cache, watcher=Terminal())
    tell(f"Wrote {out}")


@cache.command("import", cls=options.Command)
@click.argument("sources", metavar="FILE|RUN...", nargs=-1, required=True, type=click.Path())
@options.settings("cache")
def import_(sources: tuple[str, ...], cache: str | None) -> None:
    """Add the calls of exports or run folders.

    A folder of runs, such as a suite's, stands for every run under it. A reply that is already stored is never
    replaced.

    \b
    Example:
      egoqa cache import calls.jsonl runs
    """
    from egoqa.api.caches import cache_import
    from egoqa.commands.terminal import Terminal, tell
    from egoqa.harness.core.files import user_path
    from egoqa.harness.runs.finding import run_folders

    for source in (found for path in map(user_path, sources) for found in run_folders(path) or [path]):
        result = cache_import(source, cache, watcher=Terminal())
        tell(f"{source}: {counted(result.added, 'call')} added, {result.present} already there")
        if result.conflicts:
            keys = ", ".join(key[:12] for key in result.conflicts[:_CONFLICTS_SHOWN])
            tell(f"{source}: {counted(len(result.conflicts), 'conflict')}, where the stored reply was kept: {keys}")
        if result.other_weights:
            tell(
                f"{source}: this cache knows other weights for {counted(result.other_weights, 'model name')}. "
                "--offline goes on using those. To use the imported ones, give --out a run folder that they made"
            )
