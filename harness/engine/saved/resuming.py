"""Finding a plan's run folder, and continuing the run that it holds."""

from dataclasses import replace
from pathlib import Path

from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import read_table
from egoqa.harness.core.options import flag
from egoqa.harness.core.settings import Settings
from egoqa.harness.engine.answering import AnswerPlan
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.planning import fingerprint
from egoqa.harness.engine.resolving import idle_settings, released_templates
from egoqa.harness.engine.saved.dataset import keeping, noting_new_references
from egoqa.harness.models.cached import entry
from egoqa.harness.models.same_weights import add_imprints
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.runs import layout
from egoqa.harness.runs.reading import is_run, read_header
from egoqa.harness.runs.record import Header, Run
from egoqa.harness.runs.released import format_2


def default_folder(header: Header) -> Path:
    settings = header.settings
    names = [settings["task"], settings["model"].rstrip("/").rpartition("/")[2], settings["method"]]
    return Path("runs", "-".join([*map(layout.slug, names), header.fingerprint[:8]]))


def with_released_templates(plan: AnswerPlan, models: ModelsInUse, named: Path | None) -> AnswerPlan:
    """The plan, with an earlier egoqa's paper prompts if this command began a run with them."""
    task, header, given = plan.prompts.task, plan.header, models.settings
    if not (templates := released_templates(task, given)) or templates == header.templates:
        return plan
    prompts = Prompter(task, plan.prompts.settings, templates, {model.model: model.decoding for model in header.models})
    old = replace(plan, header=replace(header, templates=templates), prompts=prompts)
    old = replace(old, header=replace(old.header, fingerprint=fingerprint(old, header.settings, header.method_code)))
    if is_run(folder := named or default_folder(old.header)) and not difference(old, read_header(folder)):
        models.watcher.note(
            f"{folder} was begun with the paper prompts of egoqa 0.2, and keeps them. For today's, give a new --out."
        )
        return old
    for file in models.named[0].training_files:
        if read_table(file).get("templates") in format_2.PAPER_TEMPLATES.values():
            models.watcher.note(
                "This model was trained with the paper prompts of egoqa 0.2, and this run has today's. "
                f"To ask it as it was trained, put the `templates` of {file} into a --prompts file."
            )
    return plan


def difference(plan: AnswerPlan, held: Header) -> str | None:
    """Why a folder with this header holds another run than the plan's, or None if it is the same run."""
    wanted = plan.header
    if held.fingerprint == wanted.fingerprint:
        return None
    ignored = {*idle_settings(plan.prompts.task, plan.method, plan.prompts.settings)}
    if plan.prompts.settings.resolution and all(sample.clip for sample in (*plan.samples, *plan.support)):
        ignored.add("max_pixels")
    if not (held.settings["resolution"] or wanted.settings["resolution"]):  # 0 and None both keep the video's shape
        ignored.add("resolution")
    ignored.update(format_2.implied_settings(held, wanted.settings))
    for name, value in held.settings.items():
        if name not in ignored and value != wanted.settings[name]:
            return f"its {'task' if name == 'task' else flag(name)} is {value}, not {wanted.settings[name]}"
    then, now = format_2.method_code(held), wanted.method_code or {}
    modules = then.keys() & now.keys() if held.method_code is None else then.keys() | now.keys()
    if changed := sorted(module for module in modules if then.get(module) != now.get(module)):
        return f"the method's code has changed, in {', '.join(changed)}"
    if has_fingerprint(held, plan):
        return None
    if [model.identity for model in held.models] != [model.identity for model in wanted.models]:
        return "the weights or server of one of the method's other models differ"
    if held.identity != wanted.identity:
        return "the model's weights, adapter, code or server differ"
    if held.defined_rules != wanted.defined_rules:
        return "the benchmark's file had other prompts or rules then"
    if held.templates != wanted.templates:
        return "its templates differ"
    if misread := format_2.misread_video(held, (*plan.samples, *plan.support)):
        return f"it is from an earlier egoqa, which showed the wrong colours or the wrong track of {misread}"
    return "it skipped files that were damaged" if held.damaged else "its questions, frames or dialogues differ"


def has_fingerprint(held: Header, plan: AnswerPlan) -> bool:
    """Whether the plan, with the settings and the method's code of `held`, makes that run."""
    forms = [(held.settings, held.method_code), *format_2.fingerprinted(held)]
    return any(held.fingerprint == fingerprint(plan, settings, code) for settings, code in forms)


def continued(plan: AnswerPlan, saved: Run, given: Settings) -> AnswerPlan:
    """The plan with what the saved run has settled, and what was added to it later: answers, judges and metrics."""
    kept = ["settings", "fingerprint", "frame_tokens", "frame_rules", "lengths", "judges", "reader", "metrics"]
    kept += ["versions", "remarks", "command", "plugins", "identity_note", "uses_support"] if saved.complete else []
    kept += ["copies", "method_code", "dataset"] if saved.complete else []
    kept += [] if plan.header.trained_on else ["trained_on"]  # the adapter may be on another machine
    header = replace(plan.header, **{name: getattr(saved.header, name) for name in kept})
    header = noting_new_references(header, saved, plan.samples, given.data, given.update_answers)
    # These two may differ from the plan's in a run of an earlier egoqa, which goes on as it began.
    prompts = plan.prompts.using(resolution=header.settings["resolution"], shuffles=header.settings["shuffles"])
    samples = keeping(plan.samples, saved)
    return replace(plan, header=header, samples=samples, prompts=prompts, dialogues=plan.dialogues or saved.dialogues)


def fill_cache(saved: Run, today: Run, store: Store) -> None:
    """Copy the calls that only the run folder has, so that other runs do not pay for them again."""
    usable = [
        call
        for call in saved.calls.values()
        if (found := today.calls.get(call.key)) and found.response is call.response
    ]
    add_imprints(store, saved.header.imprints, saved.folder)
    if store.writable and (new := [call for call in usable if not store.get(call.key)]):
        store.add({call.key: entry(call.model, call.response.to_json()) for call in new})


def require_same_prompts(saved: Run, today: Run) -> None:
    for call in saved.calls.values():
        if not call.phase.is_grading and call.key not in today.calls:
            raise EgoqaError(
                f"{saved.folder} holds a run with other prompts than today's code makes ({call.label}). Either egoqa "
                "has corrected them since, or `egoqa replay` shows how they differ. Choose another --out"
            )
    if question := format_2.answered_otherwise(saved, today):
        raise EgoqaError(
            f"{saved.folder} holds a run in which question {question} was answered in another way than today's "
            "code does it. Choose another --out; calls that are in the cache are not paid again"
        )
