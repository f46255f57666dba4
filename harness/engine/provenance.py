"""What a run records about how it was made."""

import hashlib
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from egoqa.harness.core.addresses import without_address, without_passwords
from egoqa.harness.core.options import flag
from egoqa.harness.core.settings import Settings, task_name
from egoqa.harness.core.task import Task
from egoqa.harness.runs.record import Header

_PACKAGES = ("egoqa", "pillow", "av", "torch", "transformers", "peft", "openai", "google-genai")
_PLACEHOLDERS = ("DIR", "FILE", "RUN", "URL", "ADDRESS", "VARIABLE", "FLAGS")  # a command has these for their values


def versions() -> dict[str, str]:
    """Of what is installed, all that could bear on a reply or a score."""
    from importlib.metadata import PackageNotFoundError, version

    found = {"python": sys.version.split()[0], "source": _source_digest()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


@cache
def _source_digest() -> str:
    """Of egoqa's own code, which can change while its version number stays."""
    package = Path(__file__).parents[2]
    files = sorted(path for folder in ("harness", "tasks") for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def is_of_another_egoqa(header: Header) -> bool:
    return header.versions.get("source") != _source_digest()


def command_of(task: Task, settings: Settings) -> str:
    """The command line for these settings, with a placeholder for each path and address."""
    words = ["egoqa", "run", task_name(settings.task)]
    for name, value in settings.given.items():
        about = Settings.declared()[name]
        if (value == about.default and name not in task.defaults) or name in ("task", "out", "cache"):
            continue
        if isinstance(value, bool):
            words.append(flag(name, value))
            continue
        for item in value if about.many else [value]:
            words += [flag(name), about.metavar if about.metavar in _PLACEHOLDERS else _without_folder(str(item))]
    return shlex.join(words)


def plugin_digests(*parts: object) -> dict[str, str]:
    """For each module outside egoqa that defines one of these objects' classes, a digest of its source."""
    return module_digests({kind.__module__ for part in parts for kind in type(part).__mro__})


def module_digests(modules: Iterable[str]) -> dict[str, str]:
    """Of those that are imported, and are neither egoqa's nor Python's."""
    found = {}
    for name in sorted(modules):
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and name.partition(".")[0] not in {"egoqa", *sys.stdlib_module_names}:
            with suppress(OSError):
                found[name] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    return found


def scorer_remarks(task: Task) -> list[str]:
    return [f"Answers are marked by a rule of the task {task.name}."] if task.has_own_scorer else []


def _without_folder(value: str) -> str:
    """`hf//home/me/tuned` becomes `hf/.../tuned`, and `routes=~/x.toml` becomes `routes=.../x.toml`."""
    value = without_passwords(without_address(value))
    for start in ("//", "/~", "=/", "=~"):
        if start in value:
            return f"{value[: value.index(start) + 1]}.../{value.rstrip('/').rpartition('/')[2]}"
    return value
