"""Asking one new question, alone or behind the dialogues of a run."""

from copy import copy
from dataclasses import replace

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError, InputError
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Source, Task, typed
from egoqa.harness.engine.dry_run import dry_run
from egoqa.harness.engine.execution import Execution
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.planning import plan_answers
from egoqa.harness.methods.base import Method
from egoqa.harness.methods.classify import UNTYPED
from egoqa.harness.models.cached import identity_note
from egoqa.harness.models.naming import has_server, provider_for
from egoqa.harness.prompting.templates import layered
from egoqa.harness.runs import data_locations
from egoqa.harness.runs.record import Run

_OF_THE_PROMPT = (
    "clean", "protocol", "seed", "support_size", "dialogue_tokens", "dialogue_keep", "answer_by", "vote", "timestamps",
    "max_frames", "support_frames", "max_pixels", "pixel_grid", "min_pixels", "resolution", "follow_up_tokens",
    "frames_by", "frames_model", "fps",
)  # fmt: skip
_OF_THE_MODEL = (
    "model", "revision", "dtype", "video_input", "max_tokens", "temperature", "thinking", "media_resolution",
)  # fmt: skip


def settings_of(lender: Run, given: Json) -> Json:
    """The settings under which the run's own questions were asked, for a question that is to be asked like them."""
    header = lender.header
    if header.adapter and not (given.get("adapter") or given.get("model")):
        raise EgoqaError(f"{lender.folder} was made with the adapter {header.adapter}; give --adapter, or --model")
    same_model = given.get("model") in (None, header.settings["model"])
    names = (*_OF_THE_PROMPT, *_OF_THE_MODEL) if same_model else _OF_THE_PROMPT
    settings = {name: header.settings.get(name) for name in names} | {"method": "rd"}
    return settings | _server_of(lender, given) if same_model else settings


def _server_of(lender: Run, given: Json) -> Json:
    """The address and key of the run's model. Its name alone would send the frames to the vendor."""
    header, model = lender.header, lender.header.settings["model"]
    if not has_server(model):
        return {}
    server = {} if "base_url" in given else data_locations.recall_server(header.identity_note)
    provider = provider_for(model, base_url=(server | given).get("base_url"), revision=header.settings["revision"])
    moved = "base_url" in given and not provider.vendor
    if identity_note(provider.spec) != header.identity_note and not moved:
        raise EgoqaError(
            f"{lender.folder} did not ask {model} at {provider.spec.address or 'its vendor'}; "
            "give --base-url with the server of that run, or another --model"
        )
    return server


def placed(task: Task, sample: Sample, lender: Run) -> tuple[Task, Sample]:
    """The question in one of the run's domains, and the task with the run's templates and types."""
    if not any(not dialogue.without for dialogue in lender.dialogues):
        raise EgoqaError(f"{lender.folder}: this run has no dialogues for new questions; make one with --method rd")
    domains = sorted({dialogue.domain for dialogue in lender.dialogues})
    domain = _one_of(domains, sample.domain, "domain", lender) if sample.domain or len(domains) > 1 else domains[0]
    types = sorted(
        {dialogue.type for dialogue in lender.dialogues if dialogue.domain == domain and not dialogue.without}
    )
    only = None if types == [UNTYPED] else types[0]
    kind = typed(task, sample).type if len(types) > 1 else sample.type or only
    task = copy(task)
    vars(task).update(
        templates=layered(task.templates, lender.header.templates),  # the run's include those of its protocol
        paper={use: replace(protocol, templates={}) for use, protocol in task.paper.items()},
        question_types={domain: types},
    )
    return task, replace(sample, domain=domain, type=kind and _one_of(types, kind, "type", lender))


def ask_one(task: Task, sample: Sample, method: Method, models: ModelsInUse) -> Run:
    """A run of this one question, which is saved nowhere but in the cache."""
    load = task.load

    def with_question(source: Source, split: str) -> list[Sample]:
        return load(source, split) if split == task.support_split else [sample]

    task = copy(task)
    vars(task).update(load=with_question)
    try:
        plan = plan_answers(task, method, models)
        run = Execution(plan, dry_run(plan, models, None), models, None, None).run()
    except InputError as error:
        raise InputError(error.problems) from None  # without the advice to skip the question
    (record,) = run.records
    if record.status == "error":
        raise EgoqaError(record.error or "the call failed")
    if plan.dialogues and not record.support:
        types = ", ".join(task.question_types[sample.domain])
        raise EgoqaError(f"the model could not tell the question's type; give --type, one of: {types}")
    return run


def _one_of(names: list[str], wanted: str, what: str, lender: Run) -> str:
    if found := next((name for name in names if name.casefold() == wanted.strip().casefold()), None):
        return found
    cause = f"has no dialogue for the {what} {wanted!r}" if wanted else f"has dialogues for several {what}s"
    raise EgoqaError(f"{lender.folder} {cause}; give --{what}, one of: {', '.join(names)}")
