"""From settings to a training that is ready to start, with every check that needs neither weights nor torch."""

import os
from dataclasses import dataclass, replace

from egoqa.cache.keys import Json, digest
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import user_path
from egoqa.harness.core.sample import Sample, listed_questions
from egoqa.harness.core.settings import Settings, changed_settings
from egoqa.harness.core.sizes import side_within
from egoqa.harness.core.task import Task
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.data.splits import source_for
from egoqa.harness.engine.resolving import protocol_of, replaced_templates, resolved, with_task_defaults
from egoqa.harness.models.cached import CachedModel
from egoqa.harness.models.hf.identity import folder_identity, is_folder
from egoqa.harness.models.resolver import provider_class, resolve
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.train import processes
from egoqa.harness.train.folder import FORMAT
from egoqa.harness.train.questions import check_media, other_form, read_questions, trainable_split
from egoqa.harness.train.recipe import SETTINGS, Recipe
from egoqa.harness.train.schedule import Form, TrainingSchedule

_ALWAYS_RECORDED = {
    "split", "domain", "type", "limit", "clean", "timestamps", "video", "max_frames", "max_pixels", "resolution",
    "video_input", "seed", "dtype",
}  # fmt: skip


@dataclass(frozen=True)
class TrainingPlan:
    settings: Settings
    schedule: TrainingSchedule
    model: CachedModel  # the untuned one; only its identity and its cache are used
    record: Json  # the provenance


def plan_training(
    task: Task,
    partner: Task | None,
    given: Settings,
    recipe: Recipe,
    store: Store,
    watcher: Watcher,
    online: bool,
    released: bool = False,
) -> TrainingPlan:
    """`released` plans it as egoqa did when it wrote run formats 1 and 2."""
    # The task's default domains and types are for its runs.
    own = given.replace(task=task.name, split=trainable_split(task, given.split), domain=given.domain, type=given.type)
    given = with_task_defaults(task, own)
    if not provider_class(given.model).trainable:
        raise EgoqaError(f"only local models can be trained: give --model hf/NAME or hf/FOLDER, not {given.model!r}")
    provider = resolve(given.model, given, candidate=True)
    if is_folder(name := provider.spec.name) and not user_path(name).exists():
        folder_identity(name, store)  # raises. Offline, the provider would allow for weights on another machine
    model = CachedModel(provider, store, online)  # first, as the model's defaults follow its architecture
    protocol = protocol_of(task, provider, given, training=True, released=released)
    settings = resolved(task, provider, given, protocol)
    _refuse_pointless(task, partner, settings, recipe)
    overrides = replaced_templates(protocol, given)
    side = settings.resolution or (side_within(settings.max_pixels) if released else None)
    prompts, source = Prompter(task, settings, overrides).using(resolution=side), source_for(task, settings, watcher)
    samples = read_questions(prompts, source, store, watcher, dry_run=not online)
    forms = [Form(prompts, samples)]
    if partner:
        # The partner keeps its own wording, but sees the same frames.
        theirs = prompts.settings.replace(shuffles=resolved(partner, provider, own).shuffles)
        wording = protocol_of(partner, provider, given, training=True, released=released).templates
        questions = other_form(partner, source, settings.split or "", samples)
        forms.append(Form(Prompter(partner, theirs, wording), questions))
    schedule = TrainingSchedule(recipe, forms)
    if online:
        model.require_reachable()
        model.remember()
    elif not model.confirmed:
        source.remarks.append(f"{model.name} is not on this machine, and a dry run does not look for it on the hub.")

    # The prompts' digest also covers the task's own templates, which a new version of egoqa may change.
    chats = [[message.digest for message in form.chat(i, 0)] for form in forms for i in range(len(samples))]
    decisive = {
        "task": task.name,
        "task_version": task.version,
        "identity": model.identity,
        "recipe": recipe.recorded(),
        "seed": settings.seed,
        "settings": _decisive_settings(settings),
        "data_digest": digest([_as_read(sample).to_json() for form in forms for sample in form.samples]),
        "prompts_digest": digest(chats),
    }
    record = {
        "format": FORMAT,
        "fingerprint": digest(decisive),
        "base_model": settings.model,
        **decisive,
        "templates": overrides,
        "files": sorted({os.path.basename(sample.origin) for form in forms for sample in form.samples}),
        "questions": len(samples),
        "steps": schedule.steps,
        "remarks": list(dict.fromkeys(source.remarks)),
        # A model that was itself trained by egoqa passes on what it has seen.
        "marks": sorted(
            {*model.trained_on, *(mark for f in forms for sample in f.samples for mark in f.prompts.task.marks(sample))}
        ),
    }
    return TrainingPlan(settings, schedule, model, record)


def vetted(plan: TrainingPlan, watcher: Watcher) -> TrainingPlan:
    """Open the media, which a finished training has no need to do, and add what the user should know."""
    schedule, recipe, remarks = plan.schedule, plan.schedule.recipe, list(plan.record["remarks"])
    check_media(schedule.forms[0].prompts, schedule.samples, watcher)
    if recipe.strategy == "contrastive":
        plain = [sample for index, sample in enumerate(schedule.samples) if not schedule.contrast(index, 0)]
        if len(plain) == len(schedule.samples):
            raise EgoqaError(
                "--strategy contrastive needs videos with intervals and footage outside them; these lack it"
            )
        if plain:
            remarks.append(
                f"Without a usable interval or negatives, so trained on the answer alone: {listed_questions(plain)}."
            )
    if recipe.strategy == "curriculum" and schedule.steps_per_epoch == 1:
        remarks.append("One step holds all the questions, so their order has no effect; lower --effective-batch.")
    if recipe.warmup_steps >= schedule.steps:
        remarks.append(
            f"The warm-up takes {recipe.warmup_steps:,} steps and the training has {schedule.steps:,}, so the learning "
            f"rate only reaches {recipe.learning_rate * (schedule.steps - 1) / recipe.warmup_steps:.2g}; "
            "see --warmup-steps."
        )
    if recipe.effective_batch % processes.count():
        remarks.append(f"--effective-batch {recipe.effective_batch} leaves some of {processes.count()} processes idle.")
    return replace(plan, record=plan.record | {"remarks": remarks})


def _as_read(sample: Sample) -> Sample:
    """Without the row's span and the clip's facts, which the media already stand for."""
    return replace(sample, span=None, clip=sample.clip and sample.clip._replace(facts=None))


def _decisive_settings(settings: Settings) -> Json:
    """The model counts by its identity. Other settings count only where they are used, so a new one changes nothing."""
    recorded = settings.recorded()
    counted = changed_settings(recorded).keys() | _ALWAYS_RECORDED
    return {name: recorded[name] for name in SETTINGS if name in counted and name not in ("model", "revision")}


def _refuse_pointless(task: Task, partner: Task | None, settings: Settings, recipe: Recipe) -> None:
    if recipe.strategy == "contrastive" and settings.video == "none":
        raise EgoqaError("--strategy contrastive compares clips, so it cannot go with --video none")
    if recipe.strategy == "multi-task" and (not partner or partner.open_ended == task.open_ended):
        other = "multiple-choice" if task.open_ended else "open"
        raise EgoqaError(f"--strategy multi-task needs the {other} form of {task.name}; name that task with --partner")
