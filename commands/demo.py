"""The demo: three methods on a toy dataset."""

from pathlib import Path

import click

from egoqa.commands import options


@click.command(cls=options.Command)
@click.option("--live", is_flag=True, help="Run SmolVLM2-500M instead of replaying it. Needs the local extra.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Keep the toy's runs and data here.")
@options.settings("cache")
@options.output
def demo(live: bool, out: Path | None, cache: str | None, style: str, as_json: bool) -> None:
    """Replay three methods on a toy dataset.

    Needs no GPU, key or network.

    \b
    Example:
      egoqa demo --out toy
    """
    import textwrap

    from egoqa import demo as toy
    from egoqa.commands.terminal import Terminal, print_result, print_text, tell
    from egoqa.harness.report.compare.comparison import comparison
    from egoqa.harness.report.compare.tables import comparison_tables

    folder = out or (Path("runs/demo") if live else None)
    if folder:
        toy.copy_to(folder, with_runs=not live)
    runs = toy.live(folder / "runs", cache, Terminal()) if live and folder else toy.replayed()
    result = comparison(runs, names=toy.METHODS)
    result.remarks.insert(0, toy.CAVEAT)
    tell(f"{'Ran' if live else 'Replayed'} {sum(len(run.calls) for run in runs)} calls of {toy.MODEL}.")
    if style == "text" and not as_json and not result.incomplete:
        print_text(textwrap.fill(toy.CAVEAT, 80) + "\n")
        print_result(None, [toy.summary_table(result)])
        print_text("\n" + toy.next_steps(folder))
    else:
        print_result(result.to_json(), comparison_tables(result), style, as_json)
    raise SystemExit(1 if result.incomplete else 0)
