"""The `egoqa` command. Commands import the library only when they run, which keeps `--help` quick."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from egoqa.errors import EgoqaError

_MODULES = {
    "ask": "asking", "cache": "cache", "compare": "findings", "data": "data", "demo": "demo", "figure": "figures",
    "models": "models", "pack": "runs", "replay": "runs", "run": "runs", "runs": "findings", "score": "runs",
    "show": "findings", "submit": "runs", "suite": "suite", "tasks": "data", "train": "train", "tune": "tuning",
    "view": "findings",
}  # fmt: skip


class _Commands(UserDict[str, Any]):
    """Imports a command's module when the command is looked up."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(f"egoqa.commands.{self.data[name]}"), name)


# These hold for the whole process, so the library leaves them to whoever runs it.
_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "EGOQA_KEEP_FREED_MEMORY": "1",
}


class _Main(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):  # click would cut a long summary off, where this wraps it
            formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in self.commands])

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept; the same command resumes.", err=True)
            context.exit(130)
        except BrokenPipeError:
            raise
        except (EgoqaError, OSError) as error:
            from egoqa.harness.report.formats import plain

            raise click.ClickException(plain(str(error))) from None


@click.group(
    "egoqa",
    cls=_Main,
    commands=_Commands(_MODULES),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="egoqa")
def cli() -> None:
    """Cached, replayable benchmarks for egocentric video question answering.

    Start with `egoqa demo`. `egoqa COMMAND -h` shows a command's common options, and --help shows all of them.
    """


def main() -> None:
    # A scheduler's SIGTERM gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A run builds many small objects and no cycles, so frequent collections would only cost time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # with torch loaded, Python's last collections take over a second
    # Pillow's warning about a huge image. Our own, lower limit gives the error.
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds")
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Gemini's SDK warns of a reason that is newer than itself. The reply's record has it.
    warnings.filterwarnings("ignore", r".* is not a valid (FinishReason|BlockedReason)")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli()


if __name__ == "__main__":
    main()
