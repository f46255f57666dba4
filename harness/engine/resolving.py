"""From the user's settings to those that a run uses, refusing any that would do nothing."""

from collections.abc import Collection
from dataclasses import replace

from egoqa.errors import EgoqaError
from egoqa.harness.core.addresses import without_address
from egoqa.harness.core.files import user_path
from egoqa.harness.core.settings import Settings, flag
from egoqa.harness.core.sizes import SMALLEST_SIDE, side_within
from egoqa.harness.core.task import Protocol, Task
from egoqa.harness.data.splits import is_clean
from egoqa.harness.methods.base import Method
from egoqa.harness.methods.embeddings import SIGLIP
from egoqa.harness.methods.frame_choice import choosers
from egoqa.harness.methods.options import options_of
from egoqa.harness.methods.route import ways_of
from egoqa.harness.models.base import MODEL_OPTIONS, Provider
from egoqa.harness.models.naming import provider_class, refuse_idle_keys
from egoqa.harness.prompting.templates import layered, read_templates

_MAIN_MODEL_ONLY = {"adapter", "thinking", "media_resolution", "video_input"}
_FOR_EXAMPLES = ("support_size", "support_frames", "shuffle_support", "icl_timestamps")
_FOR_BUILDING = ("dialogue_answer_tokens", "reflection_tokens", "dialogue_temperature", "dialogue_frames")
_FOR_DIALOGUES = ("dialogues", "dialogue_tokens", "dialogue_keep", *_FOR_BUILDING)


def protocol_of(task: Task, provider: Provider | None, given: Settings, training: bool = False) -> Protocol:
    """What --protocol adds to the task's own templates and defaults. A predictions file has no `provider`."""
    if given.protocol == "default":
        return Protocol()
    use = "training" if training else "local" if provider and provider.local else "hosted"
    if use not in task.paper:
        raise EgoqaError(f"--protocol paper cannot be used: {task.name} has no protocol from a paper")
    return task.paper[use]


def replaced_templates(protocol: Protocol, given: Settings) -> dict[str, str]:
    return layered(protocol.templates, read_templates(user_path(given.prompts)) if given.prompts else {})


def resolved(
    task: Task, provider: Provider, given: Settings, protocol: Protocol | None = None, idle: Collection[str] = ()
) -> Settings:
    """The user's settings, then the protocol's but for the `idle` ones, then the model's defaults, then the task's.

    Identify the model first.
    """
    cap = given.max_pixels
    if given.resolution and given.resolution < SMALLEST_SIDE:
        raise EgoqaError(f"--resolution must be 0, or {SMALLEST_SIDE} or more, not {given.resolution}")
    if cap and given.resolution and given.resolution**2 > cap:
        raise EgoqaError(f"--resolution {given.resolution} needs more than --max-pixels {cap}; leave one out")
    paper = {name: value for name, value in (protocol.settings if protocol else {}).items() if name not in idle}
    if not provider.takes_temperature:
        paper = {name: value for name, value in paper.items() if not name.endswith("temperature")}
    settings = given.with_defaults({**task.defaults, "split": task.splits[0], **provider.defaults(), **paper})
    if given.min_pixels and not settings.pixel_grid:
        raise EgoqaError("--min-pixels needs --pixel-grid")
    return replace(
        settings,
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
    usual = Settings()
    ignored = set.intersection(*(set(way.method.ignored_settings()) for way in ways_of(method)))
    settings = replace(settings, **{name: getattr(usual, name) for name in ignored})
    return replace(settings, method_option=options_of(method), frames_model=_frames_model(method, settings))


def other_models(method: Method, settings: Settings) -> list[str]:
    """Those that the method calls, and the one that chooses its frames."""
    return [*method.models(), *filter(None, [_frames_model(method, settings)])]


def _frames_model(method: Method, settings: Settings) -> str | None:
    return (settings.frames_model or SIGLIP) if "question" in choosers(method, settings) else None


def idle_settings(task: Task, method: Method, settings: Settings) -> dict[str, str]:
    """The settings that would do nothing in this run, each with the reason."""
    taken = set(provider_class(settings.model).options)
    for other in (*settings.graders, *other_models(method, settings)):
        taken |= provider_class(without_address(other)).options - _MAIN_MODEL_ONLY
    idle = dict.fromkeys(sorted(MODEL_OPTIONS - taken), f"does not apply to {settings.model.partition('/')[0]}/ models")
    if task.open_ended:
        idle |= dict.fromkeys(("shuffles", "vote", "answer_by", "follow_up_tokens"), "needs a multiple-choice task")
    if settings.video == "none":
        idle |= dict.fromkeys(("frames_by", "fps"), "does nothing: --video none shows no frames")
    if not _frames_model(method, settings):
        idle["frames_model"] = "is for --frames-by question"
    first, *others = (_idle_for(way.method, settings) for way in ways_of(method))
    return idle | {name: reason for name, reason in first.items() if all(name in other for other in others)}


def _idle_for(method: Method, settings: Settings) -> dict[str, str]:
    idle = dict.fromkeys(method.ignored_settings(), f"does nothing with the method {settings.method}")
    if not (method.uses_support or method.uses_pool):
        idle |= dict.fromkeys(_FOR_EXAMPLES, f"does nothing: {settings.method} shows no examples")
    if not method.uses_dialogues:
        idle |= dict.fromkeys(_FOR_DIALOGUES, f"does nothing: {settings.method} builds no dialogues")
    elif settings.dialogues:
        idle |= dict.fromkeys((*_FOR_BUILDING, "shuffle_support"), "does nothing: the dialogues are built already")
    return idle


def refuse_idle(task: Task, method: Method, given: Settings) -> None:
    """An option that would be ignored is refused, so that nobody believes that it was applied."""
    usual = Settings()
    for way in ways_of(method):
        way.method.check_run(task, way.over(given))
        if odd := way.settings.keys() & idle_settings(task, way.method, way.over(given)).keys() - {"frames_by"}:
            raise EgoqaError(f"{min(odd)} does nothing in the route to {way.name}")
    for name, reason in idle_settings(task, method, given).items():
        value = getattr(given, name)
        if value != getattr(usual, name) and (name, value) != ("shuffles", 0):
            raise EgoqaError(f"{flag('no_' + name if value is False else name)} {reason}")
    refuse_idle_keys(given, (*given.graders, *method.models()))
    everyone = map(without_address, (given.model, *given.graders, *other_models(method, given)))
    if given.budget is not None and all(provider_class(model).local for model in everyone):
        raise EgoqaError(f"--budget caps what hosted models bill, and {given.model} runs here, at no price")
