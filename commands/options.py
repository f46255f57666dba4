"""Command-line options, made from those that `Settings` and its like declare."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from egoqa.errors import EgoqaError
from egoqa.harness.core.options import Option, Options, flag
from egoqa.harness.core.settings import Settings

if TYPE_CHECKING:
    from egoqa.harness.core.task import Task

F = TypeVar("F", bound=Callable[..., Any])

_METAVARS = {int: "N", float: "X", str: "TEXT"}
_COMMON, _OUTPUT = "Common options", "Output"
_HEADINGS = (
    _COMMON, "Training", "Frames", "Examples and dialogues", "Prompts and replies", "Scoring", "Hosted models",
    "Local models", "The cache",
)  # fmt: skip
_FEW = 20  # so many options fit on a screen
_DEFAULTS_NOTE = (
    "`egoqa run TASK --help` and `egoqa train TASK --help` show a task's own defaults. "
    "--protocol paper and a suite's file can replace them."
)


class Flag(click.Option):
    """An option with the heading under which a long help lists it. Any other option is a common one."""

    def __init__(self, *names: Any, heading: str, about: Option | None = None, **more: Any) -> None:
        super().__init__(*names, **more)
        self.heading, self.about = heading, about


class _Later(click.Option):
    """Stands for some flags until its command is used, so that `egoqa --help` need not import what declares them."""

    def __init__(self, *names: Any, make: Callable[[], list[Flag]]) -> None:
        super().__init__(*names)
        self.make = make


class Command(click.Command):
    """A command that takes `settings`. With many options, `--help` puts them under headings and `-h` omits most."""

    def __init__(self, *names: Any, task: str | None = None, **more: Any) -> None:
        super().__init__(*names, **more)
        self.task = task  # whose defaults hold, if the user names none

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params = [one for param in self.params for one in (param.make() if isinstance(param, _Later) else [param])]
        return super().get_params(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = [*args]  # click prints the help before it has read the other arguments
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option) and not param.is_eager]
        words, many = ctx.meta.get("words", ["--help"]), len(flags) > _FEW
        brief, task = many and "--help" not in words, self._named_task(ctx, words) if many else None
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for param in map(copy, flags):
            heading = param.heading if isinstance(param, Flag) else _COMMON
            if isinstance(param, Flag) and param.about:
                param.help = _help(param.about, task)
            if (not brief or heading in (_COMMON, _OUTPUT)) and (record := param.get_help_record(ctx)):
                groups.setdefault(_COMMON if brief else heading if many else "Options", []).append(record)
        for kind, paper in task.paper.items() if task and not brief else ():
            if given := [f"{flag(name)} {value}" for name, value in paper.settings.items() if value is not None]:
                groups.setdefault("The defaults under --protocol paper", []).append((kind, " ".join(given)))
        for heading in filter(groups.get, groups):
            with formatter.section(heading):
                formatter.write_dl(groups[heading], col_max=23)
        if many:
            formatter.write_paragraph()
            if brief:
                formatter.write_text(f"`{ctx.command_path} --help` lists all {len(flags)} options.")
            formatter.write_text(_DEFAULTS_NOTE)

    def _named_task(self, ctx: click.Context, words: list[str]) -> "Task | None":
        if isinstance(name := self.make_parser(ctx).parse_args([*words])[0].get("task"), str) or (name := self.task):
            from egoqa.api import load_task

            with suppress(EgoqaError):
                return load_task(name)
        return None


def settings(
    *names: str, of: type[Options] = Settings, without: tuple[str, ...] = (), required: tuple[str, ...] = ()
) -> Callable[[F], F]:
    """The named options as flags, or all of them. One that is not given is None, so the library's default holds."""

    def make() -> list[Flag]:
        chosen = (
            about for name, about in of.declared().items() if (name in names or not names) and name not in without
        )
        return [_flag(about, about.name in required) for about in chosen]

    return click.option("--later", cls=_Later, make=make)


_output = partial(click.option, cls=Flag, heading=_OUTPUT)


def output(command: F) -> F:
    command = _output("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")(command)
    formats = click.Choice(["text", "markdown", "latex", "csv", "json"])
    return _output("--format", "style", type=formats, default="text", help="How to print the tables.")(command)


by = click.option(
    "--by", type=click.Choice(["domain", "category", "type"]), cls=Flag, heading="Scoring",
    help="What to break the scores down by.  [default: what the benchmark averages over, else domain]",
)  # fmt: skip
dry_run = click.option("--dry-run", is_flag=True, help="Only estimate the calls and cost. Needs no key or weights.")
trust = click.option(
    "--trust", multiple=True, metavar="MODULE:OBJECT", cls=Flag, heading="Prompts and replies",
    help="Allow the import of this task or method, where a saved run or a routes file names it.",
)  # fmt: skip


def _flag(about: Option, required: bool) -> Flag:
    name = flag(about.name)
    more: dict[str, Any] = {"is_flag": True, "default": None}
    if about.kind is not bool:
        plain = click.Path(readable=False) if about.is_path else about.kind
        metavar = None if about.choices else about.metavar or _METAVARS[about.kind]
        more = {"type": click.Choice(about.choices) if about.choices else plain, "metavar": metavar}
    elif about.default or about.recorded:
        name += f"/{flag(about.name, False)}"
    names = [name, *filter(None, [about.short]), about.name]
    more |= {"help": about.help, "multiple": about.many, "required": required}
    return Flag(names, heading=about.heading, about=about, **more)


def _help(about: Option, task: "Task | None") -> str:
    """With the default that holds for this task."""
    value = {"split": task.splits[0], **task.defaults, **task.recipe}.get(about.name) if task else None
    default = about.usual or in_words(about.default)
    if task and value is not None:
        yields = default.startswith("the model's") and about.name not in task.before_the_models
        default = "the model's, else " * yields + in_words(value)
    elif about.by_task and not task:
        default = "the task's" + f", else {default}" * bool(default)
    return about.help + " May be repeated." * about.many + f"  [default: {default}]" * bool(default)


def in_words(value: object) -> str:
    """A setting's value. Empty if it is off or not set."""
    if value is None or value is False or isinstance(value, list | tuple):
        return ", ".join(value or ())
    return "on" if value is True else f"{value:g}" if isinstance(value, float) else str(value)
