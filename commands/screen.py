"""The output options of the commands that end on one screen."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from egoqa.commands import options

BRIEF = "brief"  # the style of text without --details


def output(command: Callable[..., None]) -> Callable[..., None]:
    """Like `options.output`, with --details. Programs read the other formats, so only text is ever brief."""

    @wraps(command)
    def styled(style: str, as_json: bool, details: bool, **given: Any) -> None:
        command(style=BRIEF if style == "text" and not (details or as_json) else style, as_json=as_json, **given)

    about = "Print every table and its explanations, not only the scores, the cost and the warnings."
    return click.option("--details", is_flag=True, help=about)(options.output(styled))
