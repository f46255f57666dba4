"""From a task, a method and the user's settings to a plan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from egoqa.cache.keys import Json, digest
from egoqa.errors import EgoqaError, Unavailable
from egoqa.harness.core.addresses import recorded_names
from egoqa.harness.core.chat import Image
from egoqa.harness.core.files import user_path
from egoqa.harness.core.judging import JSON_SCALE
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.settings import changed_settings
from egoqa.harness.core.task import Task
from egoqa.harness.data.splits import source_for
from egoqa.harness.engine.answering import AnswerPlan, Plan
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.provenance import command_of, plugin_digests, scorer_remarks, versions
from egoqa.harness.engine.questions import read_questions
from egoqa.harness.engine.resolving import (
    for_method,
    idle_settings,
    name_unused,
    other_models,
    protocol_of,
    replaced_templates,
    resolved,
)
from egoqa.harness.methods.base import Method
from egoqa.harness.methods.code import code_of
from egoqa.harness.methods.copies import find_copies, sharing_remarks
from egoqa.harness.methods.frame_choice import choosers
from egoqa.harness.models.cached import CachedModel
from egoqa.harness.models.metrics import METRICS
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.prompting.orders import order_remarks
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.prompting.templates import DEFAULTS
from egoqa.harness.runs.reading import read_run
from egoqa.harness.runs.record import Header, ModelRef, Run

P = TypeVar("P", bound=Plan)


def plan_answers(task: Task, method: Method, models: ModelsInUse, question: Sample | None = None) -> AnswerPlan:
    """Identify the models, resolve the settings, and read and hash the questions.

    A new `question` is asked instead of the task's. Behind another run's dialogues, it gets that run's templates.
    """
    given = models.settings
    method.check_run(task, given)
    model = _identified(models.candidate(), models)
    provider, names = model.provider, recorded_names(other_models(method, given))
    others = [_identified(other, models) for other in models.helpers(list(names))]
    lender = _lender(user_path(given.dialogues)) if given.dialogues else None
    protocol = protocol_of(task, provider, given)
    if question and lender:
        protocol = replace(protocol, templates=lender.header.templates)
    settings = resolved(task, provider, given, protocol, idle_settings(task, method, given))
    if settings.clean and given.given.get("clean") is False:
        name_unused({"these files are cleaned already": ["--no-clean"]}, models.watcher)
    if "temperature" in task.defaults and not provider.takes_temperature:
        name_unused({f"{given.model} takes none": ["the task's temperature"]}, models.watcher)
    settings, overrides = for_method(method, settings), replaced_templates(protocol, given)
    described = [replace(other.reference, model=name) for other, name in zip(others, names.values(), strict=True)]
    prompts = Prompter(task, settings, overrides, {other.model: other.decoding for other in described})
    source = source_for(task, settings, models.watcher)
    samples, support, damaged = read_questions(method, prompts, source, models, question)
    if lender:
        _require_same_support(lender, support)
    marks = set(model.trained_on)
    source.remarks += [*sharing_remarks(samples, support), *order_remarks(samples, settings)]
    header = Header(
        settings.recorded(),
        task.version,
        task.open_ended,
        model.identity,
        model.note,
        own_scorer=task.has_own_scorer,
        mixed=task.mixed,
        rules=task.rules,
        definition=task.definition,
        dataset=source.dataset,
        adapter=settings.adapter and Path(settings.adapter).resolve().name,
        uses_support=method.uses_support or method.uses_pool,
        models=described,
        templates=overrides,
        frame_tokens=provider.frame_tokens(_frame_pixels(prompts, support), prompts.decoding),
        dialogues_from=lender.dialogues[0].model if lender else None,
        trained_on=[sample.id for sample in samples if marks and marks.intersection(task.marks(sample))],
        damaged=damaged,
        lengths=_clip_lengths(samples) if "time" in choosers(method, settings) else {},
        copies=find_copies(task, samples, support, settings.video != "none"),
        method_code=code_of(method),
        command=command_of(task, given),
        plugins=plugin_digests(task, provider),
        remarks=[*dict.fromkeys(source.remarks), *provider.remarks(model.identity), *scorer_remarks(task)],
        versions=versions(),
    )
    # Taking turns with another local model for each group would load both of them again and again.
    takes_turns = any(not other.provider.embeds for other in others)
    width = provider.groups_at_once if header.uses_support and not takes_turns else None
    plan = AnswerPlan(header, samples, support, prompts, method, lender.dialogues if lender else [], width)
    return replace(plan, header=replace(header, fingerprint=fingerprint(plan, header.settings, header.method_code)))


def with_graders(plan: P, models: ModelsInUse) -> P:
    """The plan with the text metrics that can be had, and the judges and reader asked for, beside any that it has."""
    task, header = plan.prompts.task, plan.header
    if reader := models.settings.reader:
        plan = replace(plan, header=replace(header, reader=models.helpers([reader])[0].reference))
    if not (task.open_ended or task.mixed) or all(sample.answer is None for sample in plan.samples):
        if models.settings.given.get("judge"):
            raise EgoqaError("--judge needs reference answers, and these questions have none; give --data")
        return plan
    metrics = dict(header.metrics)
    for name in METRICS if task.open_ended and not task.rules.score.is_numeric else ():
        try:
            scorer = models.add(provider_for(f"metric/{name}"), metrics.get(name))
            metrics |= {name: scorer.identity} if scorer.identified else {}
        except Unavailable as error:
            models.watcher.note(f"metric/{name} is not measured: {error}")
    judges = {judge.model: judge for judge in header.judges}
    for model in models.helpers(models.settings.judge):
        if judges.setdefault(model.name, model.reference).identity != model.identity:
            raise EgoqaError(f"this run already has a judge named {model.name}, with other weights or another server")
        _check_judge(judges[model.name], plan.prompts, models)
    rules = header.rules.judged_by(task.judging)
    return replace(plan, header=replace(plan.header, metrics=metrics, judges=list(judges.values()), rules=rules))


def _check_judge(judge: ModelRef, prompts: Prompter, models: ModelsInUse) -> None:
    """Refuse a scale that the judge is never told, and name the benchmark's settings that its model does not get."""
    judging, names = prompts.task.judging, (f"judge.{judge.model}", f"judge.{judge.model.partition('/')[0]}", "judge")
    prompt = next(prompts.templates[name] for name in names if name in prompts.templates)
    if prompt == DEFAULTS["judge"] and judging.ends != JSON_SCALE:
        raise EgoqaError(f"{prompts.task.name}: its judge's scale needs a template `judge` that asks for such a mark")
    sent = vars(judging.decoding(judge.decoding))
    if unused := [name for name in ("temperature", "max_tokens") if getattr(judging, name) not in (None, sent[name])]:
        name_unused({f"{judge.model} may reason first": [f"judge.{name}" for name in unused]}, models.watcher)


def _identified(model: CachedModel, models: ModelsInUse) -> CachedModel:
    if models.online and not model.identified:
        model.require_reachable()
    return model


def _clip_lengths(samples: Sequence[Sample]) -> dict[str, float]:
    return {sample.id: sample.clip.facts.full.seconds for sample in samples if sample.clip and sample.clip.facts}


def _frame_pixels(prompts: Prompter, support: Sequence[Sample]) -> int | None:
    """At most how large an example's frame is, for `Group.frame_tokens`. Only a token limit opens files."""
    frames = prompts.frame_plan
    if sizes := [frames.video(clip, 1).frame_size for sample in support for clip in sample.clips]:
        return max(map(math.prod, sizes))
    firsts = [sample.frames[0] for sample in support if sample.frames]
    if not (firsts and prompts.settings.values()["dialogue_tokens"] and frames.mode != "none"):
        return frames.image_pixels
    from egoqa.harness.media.images import image_size

    sizes = [image_size(Image(frame.digest, None, frame.path)) for frame in firsts]
    largest = max(width * height for width, height in sizes)
    return min(largest, frames.image_pixels or largest)


def fingerprint(plan: AnswerPlan, settings: Json, method_code: Json | None) -> str:
    """Equal for commands that make the same run. Answers and judges stay out: both can be added to a run later."""
    header, seen = plan.header, plan.prompts.frame_plan.mode != "none"

    def content(sample: Sample) -> list[object]:
        media = [[frame[1:] for frame in sample.frames], sample.clip and sample.clip.content] if seen else []
        if seen and sample.clip and (facts := sample.clip.facts) and facts.needs_care:
            media.append((facts.hdr, facts.track))  # run formats 1 and 2 showed other pictures of such a file
        media += [(clip.name, clip.content) for clip in sample.clips if seen and clip.name]
        return [sample.id, sample.question, sample.options, sample.domain, sample.type, *media]

    samples, support = [*map(content, plan.samples)], [[*content(s), s.answer] for s in plan.support]
    dialogues = [dialogue.to_json() for dialogue in plan.dialogues] if header.dialogues_from else []
    own = [changed_settings(settings), header.task_version, header.identity, header.templates]
    others = [model.identity for model in header.models]
    return digest([*own, samples, support, dialogues, *others, *filter(None, [method_code, header.defined_rules])])


def _lender(folder: Path) -> Run:
    if not (lender := read_run(folder)).dialogues:
        raise EgoqaError(f"{folder}: this run has no dialogues")
    return lender


def _require_same_support(lender: Run, support: Sequence[Sample]) -> None:
    theirs = {sample.id: sample for sample in lender.support}
    for new, old in ((sample, theirs[sample.id]) for sample in support if sample.id in theirs):
        if (old.question, old.options, old.answer) != (new.question, new.options, new.answer):
            raise EgoqaError(f"{lender.folder}: its dialogues were built on another support set ({new.id} differs)")
        if not new.shows_the_same_as(old):
            raise EgoqaError(f"{lender.folder}: its dialogues were built on other footage of example {new.id}")
