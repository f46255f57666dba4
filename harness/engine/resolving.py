"""From the user's settings to those that a run uses: the defaults are laid under them, and idle ones are left out."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from egoqa.errors import EgoqaError
from egoqa.harness.core.addresses import without_address
from egoqa.harness.core.files import user_path
from egoqa.harness.core.options import Need, flag
from egoqa.harness.core.settings import Settings, is_function
from egoqa.harness.core.sizes import SMALLEST_SIDE, side_within
from egoqa.harness.core.task import Protocol, Task
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.data.splits import is_clean
from egoqa.harness.methods.base import Method, idle_on
from egoqa.harness.methods.frame_choice import frames_model
from egoqa.harness.methods.options import options_of
from egoqa.harness.models.base import Provider
from egoqa.harness.models.resolver import has_server, idle_model_settings, usable_keys
from egoqa.harness.prompting.templates import layered, read_templates
from egoqa.harness.runs.released import format_2


def checked_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that a task gives. Raises for those that only the user can give."""
    checked = Settings.parse(defaults).given
    if personal := [name for name in checked if Settings.declared()[name].personal]:
        raise EgoqaError(f"only the user can give {flag(personal[0])}")
    if "@http" in repr(checked):
        raise EgoqaError("only the user can give a model's address")
    if is_function(checked.get("model", "")):
        raise EgoqaError("only the user can give a function as the model")
    return checked


def with_task_defaults(task: Task, given: Settings) -> Settings:
    try:
        checked = checked_defaults(task.defaults)
    except EgoqaError as error:
        raise EgoqaError(f"the defaults of the task {given.task or task.name}: {error}") from None
    if task.open_ended:  # it may inherit the defaults of its multiple-choice form
        checked = Settings(**checked).without(idle_on(task)).given
    if given.given.get("method") not in (None, checked.get("method", Settings.method)):
        checked.pop("method_option", None)
    # A whole number stays one, as a temperature of 0 and one of 0.0 give different keys.
    whole = {name: value for name, value in task.defaults.items() if name in checked and type(value) is int}
    return given.with_defaults(checked | whole)


def protocol_of(
    task: Task, provider: Provider | None, given: Settings, training: bool = False, released: bool = False
) -> Protocol:
    """What --protocol adds to the task's own templates and defaults. A predictions file has no `provider`.

    With `released`, what it added when egoqa wrote run format 2.
    """
    if given.protocol == "default":
        return Protocol()
    use = "training" if training else "local" if provider and provider.local else "hosted"
    if use not in task.paper:
        raise EgoqaError(f"--protocol paper cannot be used: {task.name} has no protocol from a paper")
    if released and task.name in format_2.PAPER_TEMPLATES:
        return Protocol(format_2.PAPER_TEMPLATES[task.name])
    return task.paper.get((provider and provider.architecture()) or use, task.paper[use])


def replaced_templates(protocol: Protocol, given: Settings) -> dict[str, str]:
    return layered(protocol.templates, read_templates(user_path(given.prompts)) if given.prompts else {})


def released_templates(task: Task, given: Settings) -> dict[str, str] | None:
    """The templates that these settings gave in run format 2, or None where they give the same today."""
    if given.protocol == "default" or task.name not in format_2.PAPER_TEMPLATES:
        return None
    return replaced_templates(protocol_of(task, None, given, released=True), given)


def resolved(
    task: Task, provider: Provider, given: Settings, protocol: Protocol | None = None, idle: Collection[str] = ()
) -> Settings:
    """The user's settings, then the protocol's but for the `idle` ones, then the model's defaults, then the task's.

    A user's benchmark file comes before the model's defaults. Identify the model first.
    """
    cap, side = given.given.get("max_pixels"), given.given.get("resolution")
    if side and side < SMALLEST_SIDE:
        raise EgoqaError(f"--resolution must be 0, or {SMALLEST_SIDE} or more, not {side}")
    if cap and side and side**2 > cap:
        raise EgoqaError(f"--resolution {side} needs more than --max-pixels {cap}; leave one out")
    untaken = () if provider.takes_temperature else Settings.needing(Need.TEMPERATURE)
    idle = {*idle, *untaken}
    paper = {name: value for name, value in (protocol.settings if protocol else {}).items() if name not in idle}
    usual = {name: value for name, value in provider.defaults().items() if name not in task.before_the_models}
    settings = with_task_defaults(task, given.with_defaults({"split": task.splits[0]}))
    settings = settings.without(settings.defaulted.intersection(untaken)).with_defaults(usual | paper)
    if "min_pixels" in given.given and not settings.pixel_grid:
        raise EgoqaError("--min-pixels needs --pixel-grid")
    return settings.replace(
        resolution=settings.resolution and side_within(cap, settings.resolution),
        # A task that sets a resolution has only videos, whose size that says in full.
        max_pixels=None if settings.resolution and "resolution" in task.defaults else settings.max_pixels,
        shuffles=settings.shuffles or None,
        domain=tuple(sorted({name.lower() for name in settings.domain})),
        type=tuple(sorted({name.lower() for name in settings.type})),
        clean=is_clean(task, settings),
    )


def for_method(method: Method, settings: Settings) -> Settings:
    """With the method's options and the frames' model spelled out, and without defaults that the method ignores."""
    settings = settings.without(method.ignored_settings())
    return settings.replace(method_option=options_of(method), frames_model=frames_model(method, settings))


def other_models(method: Method, settings: Settings) -> list[str]:
    """Those that the method calls, and the one that chooses its frames."""
    return [*method.models(), *filter(None, [frames_model(method, settings)])]


def idle_settings(task: Task, method: Method, settings: Settings) -> dict[str, str]:
    """The settings that would do nothing in this run, whether they are given or not, each with the reason."""
    idle = method.idle_settings(task, settings)
    return idle | idle_model_settings(settings, _all_but_the_candidate(method, settings.without(idle)))


def without_idle(given: Settings, idle: Mapping[str, str], others: Sequence[str], watcher: Watcher) -> Settings:
    """The settings less the `idle` ones, which are named in one line. `others` are all models but the candidate."""
    if kept := [name for name in never_left_out(given) if name in idle and name in given.given]:
        raise EgoqaError(f"{given.model} takes no {flag(kept[0])}, and would answer without it; name another --model")
    if not any(has_server(without_address(model)) for model in (given.model, *others)):
        idle = {**idle, **dict.fromkeys(("budget", "api_key_env"), "no model here is hosted")}
    used, usual, unused = given.without(idle), Settings().values(), defaultdict(list)
    for name, value in given.given.items():
        if name in idle and value != usual[name]:
            unused[idle[name]].append(flag(name, value))
    keys = usable_keys(used, others)
    for value in (value for value in used.api_key_env if value not in keys):
        if not (owner := value.rpartition("=")[0]):  # the frames would go to the vendor, on another account
            raise EgoqaError(f"--api-key-env {value} is for --base-url; give that too, or write MODEL={value}")
        unused[f"{owner} is no hosted model of this command"].append(f"--api-key-env {value}")
    name_unused(unused, watcher)
    return used if keys == used.api_key_env else used.replace(api_key_env=keys)


def never_left_out(given: Settings) -> list[str]:
    """Without these, another model than the user meant would get the questions."""
    return ["adapter", "base_url"] if has_server(given.model) else ["adapter"]


def name_unused(flags_by_reason: Mapping[str, Sequence[str]], watcher: Watcher) -> None:
    if named := [f"{', '.join(flags)} ({reason})" for reason, flags in flags_by_reason.items()]:
        watcher.note(f"Not used: {'; '.join(named)}.")


def for_scoring(task: Task, given: Settings, watcher: Watcher) -> Settings:
    """`without_idle` for grading replies that are there already."""
    idle, given = idle_on(task), given.without(["model"] if "model" in given.defaulted else [])
    graders = given.without(idle).graders
    return without_idle(given, idle | idle_model_settings(given, graders), graders, watcher)


def for_run(task: Task, method: Method, given: Settings, watcher: Watcher) -> Settings:
    """`without_idle` for a run of this method on this task."""
    idle = idle_settings(task, method, given)
    return without_idle(given, idle, _all_but_the_candidate(method, given.without(idle)), watcher)


def _all_but_the_candidate(method: Method, settings: Settings) -> list[str]:
    return [*settings.graders, *other_models(method, settings)]
