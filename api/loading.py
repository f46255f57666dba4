"""Tasks and methods from their names."""

from typing import Any

from egoqa.errors import EgoqaError
from egoqa.harness.core.plugins import Trust
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import Task
from egoqa.harness.data.splits import source_for
from egoqa.harness.engine.resolving import with_task_defaults
from egoqa.harness.methods import METHODS
from egoqa.harness.methods.base import Method
from egoqa.harness.methods.options import make_method
from egoqa.harness.runs.record import Header
from egoqa.tasks import TASKS


def load_task(name: str) -> Task:
    """A built-in or installed task by its name, or your own by `module:object`."""
    return _as_task(name, TASKS.load(name))


def task_for(settings: Settings) -> tuple[Task, Settings]:
    """The task that the settings name, or its variant that suits their data, and the settings over its defaults."""
    task = load_task(settings.task)
    laid = with_task_defaults(task, settings)
    if laid.data and (name := task.variant(source_for(task, laid), laid.split or task.splits[0])):
        task = load_task(name)
        laid = with_task_defaults(task, settings.replace(task=name))
    return task, laid


def trusted_task(name: str, trust: Trust) -> Task:
    return _as_task(name, TASKS.load_trusted(name, trust))


def task_if_trusted(name: str, trust: Trust) -> Task | None:
    """None for a user's `module:object` that is not in `trust`, and for a task that this machine does not have."""
    return load_task(name) if name in TASKS.built_in or name in trust or name in TASKS.names() else None


def trusted_method(header: Header, trust: Trust) -> Method:
    settings = header.settings
    return make_method(settings["method"], settings["method_option"], lambda name: METHODS.load_trusted(name, trust))


def _as_task(name: str, found: Any) -> Task:
    if isinstance(found, type) and issubclass(found, Task):
        if found.__abstractmethods__:
            raise EgoqaError(f"the task {name} must define `{min(found.__abstractmethods__)}`")
        found = found()
    if not isinstance(found, Task):
        raise EgoqaError(f"{name} is not an egoqa.api.Task")
    return found
