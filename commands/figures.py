"""Figures for papers."""

from typing import Any

import click

from egoqa.commands import findings, options


@click.command(cls=options.Command)
@findings.sources_option
@click.option("--out", required=True, type=click.Path(), metavar="FILE", help="A .svg, .png or .pdf file.")
@click.option("--chart", metavar="NAME", help="Bars by domain, category or type; or points by dollars, tokens or time.")
@click.option("--question", metavar="ID", help="Draw this question with its frames, reference and answers.")
@click.option("--frames", metavar="N,N...|none", help="Which of its frames, from 1.  [default: four, evenly spaced]")
@click.option("--width", type=float, metavar="INCHES", help="[default: 3.3 for a chart, 6.9 for a question]")
@click.option("--name", "names", multiple=True, help="A run's label. Repeat it in the order of `egoqa compare`.")
@options.settings("data", "protocol", "cache")
@findings.task_option
@findings.split_option
@findings.measure_option
@findings.fold_seeds_option
@options.trust
def figure(sources: tuple[str, ...], frames: Any, names: tuple[str, ...], **given: Any) -> None:
    """Save a chart or one question as a figure for a paper.

    \b
    Examples:
      egoqa figure runs --chart domain --out domains.pdf
      egoqa figure runs --question 17 --out question.png
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, tell

    if frames is not None:
        places = [] if frames == "none" else frames.split(",")
        if not all(place.strip().isdecimal() for place in places):
            raise api.EgoqaError(f"--frames takes numbers such as 1,5,9, or none; not {frames!r}")
        frames = [*map(int, places)]
    made = api.figure(sources, frames=frames, names=names or None, watcher=Terminal(), **given)
    for line in (*made["notes"], f"Wrote {made['path']}"):
        tell(line)
    findings.require_complete(made["incomplete"])
