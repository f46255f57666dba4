"""Asking one new question, alone or behind the dialogues of a run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from egoqa.api.loading import load_task, parse_settings, trusted_task
from egoqa.api.notebook import Run
from egoqa.cache.keys import Json
from egoqa.errors import BadCell, EgoqaError, InputError
from egoqa.harness.core.files import user_path
from egoqa.harness.core.options import Need
from egoqa.harness.core.plugins import Trust, reporting_user_mistakes
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.settings import Settings, is_function
from egoqa.harness.core.task import Task, typed
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.data.splits import own_video
from egoqa.harness.engine.dry_run import dry_run
from egoqa.harness.engine.execution import Execution
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.engine.planning import plan_answers
from egoqa.harness.engine.resolving import for_run
from egoqa.harness.methods.grouping import UNTYPED
from egoqa.harness.methods.options import make_method
from egoqa.harness.models.cached import identity_note
from egoqa.harness.models.resolver import has_server, provider_for
from egoqa.harness.runs import data_locations
from egoqa.harness.runs.reading import read_run
from egoqa.harness.runs.record import Run as SavedRun
from egoqa.tasks.table.clips import media_at
from egoqa.tasks.table.layout import TableLayout

# A new question is asked under all of a run's other settings.
_OF_THE_RUN_ALONE = ("task", "split", "domain", "type", "limit", "method_option", "classify", "shuffles", "video")


@reporting_user_mistakes()
def ask(
    clip: str | os.PathLike[str],
    question: str,
    options: Sequence[str] = (),
    *,
    domain: str | None = None,
    type: str | None = None,
    trust: Trust = (),
    watcher: Watcher | None = None,
    **settings: Any,
) -> Run:
    """Ask about a video, an image or a folder of frames. The answer is in the returned run's `records[0]`.

    With `dialogues=RUN`, it is asked behind that run's dialogue for its type, with that run's model and settings
    unless others are given.
    """
    watcher = watcher or Watcher()
    sample = replace(_sample(clip, question, options, watcher), domain=domain or "", type=type)
    own = (parsed := parse_settings(settings)).given
    if "dialogues" in own:
        lender = read_run(own["dialogues"])
        task, name = trusted_task(lender.header, trust), lender.header.settings["task"]
        sample = _placed(task, sample, lender)
        given = data_locations.recall(lender.header.fingerprint, Settings.parse(_settings_of(lender, own) | own))
        if is_function(model := given.model) and model not in (own.get("model"), *trust):
            raise EgoqaError(f"this run uses the model {model}. To import that code, pass --trust {model}")
        if task.open_ended != (not options) and not task.mixed:
            need = "has open answers; leave out --option" if task.open_ended else "is multiple-choice; give --option"
            raise EgoqaError(f"{lender.folder} {need}")
        if not (given.data or lender.header.dataset):
            raise EgoqaError(f"the dialogues of {lender.folder} show its examples' frames; give --data, which has them")
    else:
        if domain or type or "data" in own:
            raise EgoqaError("--domain, --type and --data are for use with --dialogues")
        task, sample = load_task(name := "table" if options else "table-open"), replace(sample, domain="all")
        given = Settings.parse(own | {"data": clip})
    if not given.model:
        raise EgoqaError("--model is needed, as in --model hf/Qwen/Qwen3-VL-4B-Instruct")
    method = make_method(given.method, given.method_option)
    given = for_run(task, method, given.replace(task=name), watcher)
    # Whatever the task's defaults are.
    given = given.replace(shuffles=0, video=given.video, classify=given.classify, domain=(), type=())
    try:
        with ModelsInUse(Settings(**vars(given), function=parsed.function), watcher) as models:
            plan = plan_answers(task, method, models, sample)
            run = Execution(plan, dry_run(plan, models, None), models, None, None).run()
    except InputError as error:
        raise InputError(error.problems) from None  # without the advice to skip the question
    (record,) = run.records
    if record.status == "error":
        raise EgoqaError(record.error or "the call failed")
    if plan.dialogues and not record.support:
        types = ", ".join(sample.possible_types)
        raise EgoqaError(f"the model could not tell the question's type; give --type, one of: {types}")
    return Run.of(run)


def _sample(clip: str | os.PathLike[str], question: str, options: Sequence[str], watcher: Watcher) -> Sample:
    if not (path := user_path(clip)).exists():
        raise EgoqaError(f"{path}: no such file or folder")
    if isinstance(options, str):
        raise EgoqaError("the options are a list of texts, not one text")
    try:
        frames, video, unused, doubt = media_at([str(path)], TableLayout())
    except BadCell as error:
        raise EgoqaError(str(error)) from None
    if doubt:
        raise EgoqaError(doubt)
    if unused:
        watcher.note(
            f"Not shown from the folder: {counted(len(unused), 'file')}, such as {os.path.basename(unused[0])}."
        )
    sample = Sample("asked", question.strip(), tuple(option.strip() for option in options), frames=frames, clip=video)
    if fault := sample.fault(open_ended=not options):
        raise EgoqaError(f"the question cannot be asked: {fault}")
    return replace(sample, video=own_video(sample))


def _settings_of(lender: SavedRun, given: Json) -> Json:
    """The settings under which the run's own questions were asked, for a question that is to be asked like them."""
    header = lender.header
    if header.adapter and not (given.get("adapter") or given.get("model")):
        raise EgoqaError(f"{lender.folder} was made with the adapter {header.adapter}; give --adapter, or --model")
    same_model = given.get("model") in (None, header.settings["model"])
    if same_model and (flags := header.settings.get("vllm_args")) and "vllm_args" not in given:
        # Some of vLLM's flags import code, and the run may be someone else's.
        raise EgoqaError(f"{lender.folder} was made with --vllm-args {flags!r}; give that again, or another --model")
    left_out = {*_OF_THE_RUN_ALONE, *Settings.needing(Need.OWN_DIALOGUES)}
    if not same_model:
        left_out |= {name for name, about in Settings.declared().items() if about.of_model}
        left_out |= {*Settings.needing(Need.PROVIDER)}
    settings = {name: value for name, value in header.settings.items() if name not in left_out} | {"method": "rd"}
    return settings | _server_of(lender, given) if same_model else settings


def _server_of(lender: SavedRun, given: Json) -> Json:
    """The address and key of the run's model. Its name alone would send the frames to the vendor."""
    header, model = lender.header, lender.header.settings["model"]
    if not has_server(model):
        return {}
    server = {} if "base_url" in given else data_locations.recall_server(header.identity_note)
    options = {
        name: header.settings[name] for name in header.settings.keys() & {"revision", *Settings.needing(Need.PROVIDER)}
    }
    provider = provider_for(model, base_url=(server | given).get("base_url"), **options)
    moved = "base_url" in given and not provider.vendor
    if identity_note(provider.spec) != header.identity_note and not moved:
        raise EgoqaError(
            f"{lender.folder} did not ask {model} at {provider.spec.address or 'its vendor'}; "
            "give --base-url with the server of that run, or another --model"
        )
    return server


def _placed(task: Task, sample: Sample, lender: SavedRun) -> Sample:
    """The question in one of the run's domains, with the types for which that has a dialogue."""
    if not any(not dialogue.without for dialogue in lender.dialogues):
        raise EgoqaError(f"{lender.folder}: this run has no dialogues for new questions; make one with --method rd")
    domains = sorted({dialogue.domain for dialogue in lender.dialogues})
    domain = _one_of(domains, sample.domain, "domain", lender) if sample.domain or len(domains) > 1 else domains[0]
    types = sorted(
        {dialogue.type for dialogue in lender.dialogues if dialogue.domain == domain and not dialogue.without}
    )
    only = None if types == [UNTYPED] else types[0]
    kind = typed(task, sample).type if len(types) > 1 else sample.type or only
    kind = kind and _one_of(types, kind, "type", lender)
    return replace(sample, domain=domain, type=kind, possible_types=tuple(types))


def _one_of(names: list[str], wanted: str, what: str, lender: SavedRun) -> str:
    if found := next((name for name in names if name.casefold() == wanted.strip().casefold()), None):
        return found
    cause = f"has no dialogue for the {what} {wanted!r}" if wanted else f"has dialogues for several {what}s"
    raise EgoqaError(f"{lender.folder} {cause}; give --{what}, one of: {', '.join(names)}")
