"""Results go to stdout; progress and messages go to stderr."""

import json
import shlex
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from egoqa.commands.screen import BRIEF
from egoqa.harness.core.peak_memory import peak_memory
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sizes import bytes_text
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.money.spending import allowance
from egoqa.harness.report import formats
from egoqa.harness.report.table import Table, dollars, duration, memory

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5
_LOG_SECONDS = 30


def tell(message: str) -> None:
    # Looked up now: while a progress bar runs, rich has put its own stream there.
    print(formats.plain(message), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    click.echo(formats.plain(text))


def print_result(summary: object, tables: Sequence[Table], style: str = "text", as_json: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    elif style in ("text", BRIEF):
        formats.show(tables)
    else:
        click.echo(formats.render(tables, style).rstrip("\n"))


def tell_more(style: str, *command: str) -> None:
    """The last line of a brief screen. `command` prints the rest without a call; by default, the same one does."""
    if style == BRIEF:
        tell(f"More: {shlex.join(['egoqa', *command, '--details'])}" if command else "For more, add --details.")


class Terminal(Watcher):
    """A progress bar in a terminal, and a line now and then in a log. Quick work shows neither."""

    def __init__(self, once: bool = False) -> None:
        """`once` is for a command with many runs, each of which would say the same about its model."""
        self._said: dict[str, float] | None = {} if once else None
        self._born = self._began = self._logged = time.monotonic()
        self._title, self._total, self._done = "", 0, 0
        self._first: tuple[float, int] | None = None  # when this stage's first steps were done, and how many by then
        self._bar: Progress | None = None

    def note(self, message: str) -> None:
        if self._said is not None:
            # A note that follows itself after a while is a reminder that something is still being waited for.
            latest, now = next(reversed(self._said), None), time.monotonic()
            then, self._said[message] = self._said.pop(message, None), now
            if then is not None and (message != latest or now - then < _LOG_SECONDS):
                return
        tell(message)

    def begin(self, title: str, total: int) -> None:
        self.end()
        self._title, self._total, self._done, self._first = title, total, 0, None
        self._began = time.monotonic()

    def advance(self, steps: int = 1, title: str | None = None) -> None:
        if title not in (None, self._title) and not steps:
            self._first = None  # another model may have to start, and has its own pace
        self._title, self._done = title or self._title, self._done + steps
        now, total = time.monotonic(), max(self._total, self._done)
        # The pace is measured from the first result, so that it leaves out loading a model or starting its server.
        self._first = self._first or ((now, self._done) if steps else None)
        if sys.stderr.isatty() and not self._bar and now - self._began > _QUIET_SECONDS:
            self._bar = _progress_bar()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=self._title, completed=self._done, total=total)
        elif (
            self._first
            and self._first[1] < self._done < total
            and now - max(self._logged, self._first[0]) > _LOG_SECONDS
        ):
            self._logged = now
            left = (now - self._first[0]) / (self._done - self._first[1]) * (total - self._done)
            tell(f"{self._title}: {self._done:,} of {total:,}, ETA {duration(left).text}")

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def approve(self, calls: int, usd: float | None) -> bool:
        self.end()
        cost = "have an unknown price"
        if usd is not None:
            cost = f"will cost about {dollars(usd).text}, and are stopped at {dollars(allowance(usd)).text}"
        return sys.stdin.isatty() and click.confirm(f"{counted(calls, 'new call')} {cost}. Go on?", err=True)

    def approve_download(self, size: int) -> bool:
        return sys.stdin.isatty() and click.confirm(f"Download {bytes_text(size)}?", err=True)

    def tell_spent(self, calls: int, usd: float | None, style: str = "text") -> None:
        cost = f" for {dollars(usd).text}" if calls and usd is not None else ""
        peak = f", peak memory {memory(size).text}" if style != BRIEF and (size := peak_memory()) else ""
        took = duration(time.monotonic() - self._born).text
        tell(f"This command made {counted(calls, 'new call')}{cost} in {took}{peak}.")


def _progress_bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "ETA", progress.TimeRemainingColumn()
    title = progress.TextColumn("{task.description}", markup=False)
    bar = progress.Progress(
        title, *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, speed_estimate_period=900
    )
    bar.add_task("")
    bar.start()
    return bar
