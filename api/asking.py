"""Asking one question."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from egoqa.api.loading import load_task, trusted_task
from egoqa.api.notebook import Run
from egoqa.errors import BadCell, EgoqaError
from egoqa.harness.core.files import user_path
from egoqa.harness.core.plugins import Trust, reporting_user_mistakes
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.engine.asking import ask_one, placed, settings_of
from egoqa.harness.engine.models_in_use import ModelsInUse
from egoqa.harness.methods.options import make_method
from egoqa.harness.runs import data_locations
from egoqa.harness.runs.reading import read_run
from egoqa.tasks.table.clips import media_at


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
    sample = replace(_sample(clip, question, options, watcher or Watcher()), domain=domain or "", type=type)
    own = {name: value for name, value in settings.items() if value not in (None, ())}
    if "dialogues" in own:
        lender = read_run(own["dialogues"])
        name = lender.header.settings["task"]
        task, sample = placed(trusted_task(name, trust), sample, lender)
        given = data_locations.recall(lender.header.fingerprint, Settings.parse(settings_of(lender, own) | own))
        if task.open_ended != (not options):
            need = "has open answers; leave out --option" if task.open_ended else "is multiple-choice; give --option"
            raise EgoqaError(f"{lender.folder} {need}")
        if not given.data:
            raise EgoqaError(f"the dialogues of {lender.folder} show its examples' frames; give --data, which has them")
    else:
        if domain or type or "data" in own:
            raise EgoqaError("--domain, --type and --data are for use with --dialogues")
        task, sample = load_task(name := "table" if options else "table-open"), replace(sample, domain="all")
        given = Settings.parse(own | {"data": clip})
    if not given.model:
        raise EgoqaError("--model is needed, as in --model hf/Qwen/Qwen3-VL-4B-Instruct")
    given = replace(given, task=name, shuffles=0)
    with ModelsInUse(given, watcher or Watcher()) as models:
        return Run.of(ask_one(task, sample, make_method(given.method, given.method_option), models))


def _sample(clip: str | os.PathLike[str], question: str, options: Sequence[str], watcher: Watcher) -> Sample:
    if not (path := user_path(clip)).exists():
        raise EgoqaError(f"{path}: no such file or folder")
    if isinstance(options, str):
        raise EgoqaError("the options are a list of texts, not one text")
    try:
        frames, video, unused, doubt = media_at([str(path)])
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
    return sample
