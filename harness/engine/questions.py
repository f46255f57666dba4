"""Reading, choosing and hashing the questions and examples of a run."""

from collections import defaultdict
from collections.abc import Sequence

from egoqa.errors import EgoqaError, InputError
from egoqa.harness.core.files import user_path
from egoqa.harness.core.sample import Sample, listed_questions
from egoqa.harness.core.task import Source, needs_model, typed
from egoqa.harness.data.fetching.media import examine_or_assume, fetch_media
from egoqa.harness.data.splits import read_split, select, select_support
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.resolving import name_unused
from egoqa.harness.media.inventory import fault_messages, faults_by_question, report_findings, undecodable
from egoqa.harness.methods.base import Method
from egoqa.harness.methods.frame_choice import check_chooser
from egoqa.harness.methods.grouping import UNTYPED
from egoqa.harness.prompting.frames import VIDEO_FRAMES, FramePlan
from egoqa.harness.prompting.oracle import with_frames
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.prompting.templates import BY_DOMAIN, read_templates

SKIP_ADVICE = "To go on without the questions that use such a file, which then count as errors, give --skip-damaged"


def read_questions(
    method: Method, prompts: Prompter, source: Source, models: ModelsInUse, question: Sample | None = None
) -> tuple[list[Sample], list[Sample], dict[str, str]]:
    """The chosen questions, their support samples, and by id the fault of each question that is to be skipped."""
    task, settings = prompts.task, prompts.settings
    samples = [question] if question else read_split(task, source, settings.split or "")
    support: list[Sample] = []
    if method.uses_support or method.uses_pool:
        if task.support_split not in task.splits:
            advice = "; name their split with `support_split`" if task.definition else ""
            raise EgoqaError(f"the method {settings.method} needs labelled examples, and {task.name} has none{advice}")
        asks_support = settings.split == task.support_split and not question
        support = samples if asks_support else read_split(task, source, task.support_split)
    if source.problems:
        raise InputError(source.problems)
    _refuse_unknown_domains(prompts, [*samples, *support])
    _refuse_unknown_routes(method, prompts, [*samples, *support])
    if method.uses_support and not method.uses_pool:
        _refuse_unrelated_examples(prompts, samples, support)
    samples = select(task, samples, settings)
    support = select_support(task, support, samples, settings, method.uses_pool, source)
    if "{options" not in prompts.templates["question"] and any(sample.options for sample in samples):
        source.remarks.append("The template `question` has no {options}, so it does not show the model the options.")
    if not any(sample.clip for sample in samples):
        _refuse_video_options(prompts, models, any(sample.clip for sample in support))
    elif "pixel_grid" in models.settings.given and not any(sample.frames for sample in (*samples, *support)):
        name_unused({"it sizes image files, and these are videos": ["--pixel-grid"]}, models.watcher)
    for route in method.all_routes():
        check_chooser(route.over(settings), samples)
    damaged: dict[str, str] = {}
    if settings.video != "none" or (settings.judge and task.judging.frames):
        shown = support if settings.video != "none" else []
        dry_run = not (models.online or settings.offline)
        fetch_media(task, source, [*samples, *shown], settings, models.watcher, dry_run)
        if shown:
            support, faults = examine_or_assume(support, source, models.store, models.watcher)
            source.problems += fault_messages(faults, support)
        samples, damaged = _hashed(samples, method, prompts, source, models)
        report_findings(list({(s.origin, s.id): s for s in (*samples, *support)}.values()), task, source)
    _remark_on_rate(method, prompts, samples, source)
    if source.problems:
        raise InputError(list(dict.fromkeys(source.problems)))
    if "oracle" in settings.video:
        support = with_frames(support, prompts, source, "examples")
    return samples, support, damaged


def _hashed(
    samples: Sequence[Sample], method: Method, prompts: Prompter, source: Source, models: ModelsInUse
) -> tuple[list[Sample], dict[str, str]]:
    hashed, faults = examine_or_assume(samples, source, models.store, models.watcher)
    if not prompts.settings.skip_damaged:
        if faults:
            raise InputError([*source.problems, *fault_messages(faults, hashed)], advice=SKIP_ADVICE)
        return hashed, {}
    shown = [part for sample in hashed for part in prompts.media(sample)]
    # With --frames-by or a route's own settings, any frame may be shown.
    if prompts.settings.frames_by != "even" or any(route.settings for route in method.all_routes()):
        shown += [part for sample in hashed if sample.frames for part in prompts.frames(sample, len(sample.frames))]
    parts = [part for part in shown if not isinstance(part, str)]
    faults |= undecodable([part for part in parts if part.path not in faults], models.watcher)
    return hashed, faults_by_question(faults, hashed)


def _remark_on_rate(method: Method, prompts: Prompter, samples: Sequence[Sample], source: Source) -> None:
    plans = [(route, FramePlan.of(route.over(prompts.settings))) for route in method.all_routes()]
    fewer = defaultdict(list)
    for sample in samples if any(plan.fps for _, plan in plans) else ():
        kind = typed(prompts.task, sample).type or UNTYPED
        plan = next(plan for route, plan in plans if route.takes(sample.domain, kind))
        if (plan.at_rate(sample) or 0) > (count := plan.count_for(sample, example=False) or 0):
            fewer[f"--max-frames {count} gives fewer frames than --fps {plan.fps:g} would"].append(sample)
    source.remarks += [f"{finding} for {listed_questions(those)}." for finding, those in fewer.items()]
    most = prompts.frame_plan.count or VIDEO_FRAMES
    if over := [sample for sample in samples if len(sample.clips) > most and prompts.settings.video != "none"]:
        source.remarks.append(f"Each clip gets a frame, which is over --max-frames {most}: {listed_questions(over)}.")


def _refuse_unrelated_examples(prompts: Prompter, samples: Sequence[Sample], support: Sequence[Sample]) -> None:
    """Otherwise every question would be asked zero-shot, under another method's name."""
    task, classify = prompts.task, prompts.settings.classify
    if any(needs_model(task, sample, classify) for sample in (*samples, *support)):
        return
    asked, shown = ({f"{s.domain} / {typed(task, s).type or 'no type'}" for s in part} for part in (samples, support))
    if asked.isdisjoint(shown):
        raise EgoqaError(
            f"no example has the domain and type of any question: the examples have {min(shown)!r}, for instance, "
            f"and the questions {min(asked)!r}. Give both the same domains and types, or none"
        )


def _refuse_video_options(prompts: Prompter, models: ModelsInUse, example_videos: bool) -> None:
    name, given = prompts.task.name, models.settings
    if "oracle" in given.video:
        raise EgoqaError(f"--video {given.video} needs videos with intervals, and {name} has none")
    if given.given.get("resolution") and not example_videos:
        raise EgoqaError(f"--resolution is for videos, and {name} has frames; use --max-pixels")
    if given.video_input == "native":
        raise EgoqaError(f"--video-input native is for videos, and {name} has frames")


def _refuse_unknown_routes(method: Method, prompts: Prompter, samples: Sequence[Sample]) -> None:
    """A mistyped name would send its questions the default way."""
    task = prompts.task
    if not (named := [route for route in method.all_routes() if route.domain or route.type]):
        return
    known = {(sample.domain, typed(task, sample).type or UNTYPED) for sample in samples}
    known |= {(domain, kind) for domain, kinds in task.question_types.items() for kind in kinds}
    for route in named:
        if not any(route.takes(*group) for group in known):
            wanted, groups = " / ".join(filter(None, [route.domain, route.type])), sorted(map(" / ".join, known))
            raise EgoqaError(f"no question takes the route for {wanted}; the domains and types are {', '.join(groups)}")


def _refuse_unknown_domains(prompts: Prompter, samples: Sequence[Sample]) -> None:
    if not (path := prompts.settings.prompts):
        return
    domains = {sample.domain for sample in samples}
    for name in sorted(read_templates(user_path(path)).keys() - prompts.task.templates.keys()):
        kind, _, domain = name.partition(".")
        if kind in BY_DOMAIN and domain and domain not in domains:
            raise EgoqaError(f"{path}: no domain {domain!r}; choose from {', '.join(sorted(domains))}")
